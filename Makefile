PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-fast lint record-stages setup bench base-model check-gpu paper

demo: setup
	$(BIN)/delemera run --cores $(CORES)
	$(BIN)/delemera fix --audit-only --cores $(CORES)

# The paper's story at a laptop's size, on the demo or on the table SCENES. See docs/paper.md.
paper: setup
	$(BIN)/delemera run --cores $(CORES) --configfile config/paper.yaml config/paper_small.yaml \
		$(if $(SCENES),--config "scenes=$(SCENES)")

test: lint
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-fast: lint
	$(BIN)/pytest -n 2 --dist loadfile -m "not workflow"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile rules
	$(BIN)/snakemake --lint

# After raising a version in scripts/delemera/core/stamps.py. See CONTRIBUTING.md.
record-stages: setup
	$(BIN)/python -m tests.support.stage_outputs

# ROWS names rows (all by default), and AGAIN=1 repeats finished ones. SAN_FERNANDO is the folder
# with sgm.csv, s2p.csv and lidar_dsm.tif. See docs/performance.md.
bench: setup
	$(BIN)/python -m benchmarks.run $(ROWS) $(if $(AGAIN),--again) \
		$(if $(SAN_FERNANDO),--san-fernando "$(SAN_FERNANDO)")

# What only a GPU can show, in under 10 minutes. See docs/clusters.md.
check-gpu: setup
	$(BIN)/python -m benchmarks.gpu

# Rebuilds scripts/delemera/model/base from generated ground, and calibrates it on the real DSMs in
# the folder SAN_FERNANDO. See docs/surface.md.
base-model: setup
	@test -f "$(SAN_FERNANDO)/sgm.csv" || { echo "Set SAN_FERNANDO to the folder with sgm.csv and s2p.csv."; exit 1; }
	$(BIN)/python -m delemera.simulation.base_model build/base
	$(BIN)/python -m delemera.prediction.calibrate_base "$(SAN_FERNANDO)/sgm.csv" "$(SAN_FERNANDO)/s2p.csv"

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml envs/pins.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "delemera needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint envs/pins.txt --editable '.[test]'
	touch $@
