# Set-up and helpers. The rules are in the other files.

import json
import os
import sys
import time
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")
SCRIPTS = Path(str(workflow.current_basedir)).parent / "scripts"
sys.path.insert(0, str(SCRIPTS))

from delemera.config.loading import as_config, config_warnings, resolve_settings
from delemera.dataset.variant_code import VariantCode
from delemera.workflow import batch_jobs, internals, orphans, outcome, upgrade
from delemera.batch.ledger import abandoned_job_warnings
from delemera.batch.profile import site_of
from delemera.config.durations import restore_durations
from delemera.demo.table import lidar_tiles
from delemera.diagnosis.fold_table import fold_notes
from delemera.core.errors import DelemeraError
from delemera.core.layout import record_of
from delemera.core.job import is_brief
from delemera.prediction.notes import prediction_notes
from delemera.workflow.project import Project, demo_folder
from delemera.core.records import as_json
from delemera.diagnosis.plan import Plan
from delemera.search.fingerprint import Method
from delemera.reporting.catalogue import SUFFIXES, TABLE_SUFFIXES, TABLES, figures_for
from delemera.search.folder import FINISHED, SUMMARY
from delemera.workflow.stamps import StampBook

internals.keep_angle_brackets(workflow)

STARTED = time.time()
SITE = site_of(workflow.resource_settings.overwrite_resource_scopes)
USES_CONDA = any(m.name == "CONDA" for m in workflow.deployment_settings.deployment_method)
# conda sees no GPU on a login node. This variable tells it of the compute nodes' driver.
FOR_CUDA = bool(os.environ.get("CONDA_OVERRIDE_CUDA"))
SEARCH_ENVIRONMENT = "../envs/search-cuda.yaml" if FOR_CUDA else "../envs/search.yaml"

try:
    restore_durations(config, workflow.configfiles)
    settings = resolve_settings(config, " + ".join(map(str, workflow.configfiles)) or "The config")
    warnings = config_warnings(config)
    config.update(as_config(settings))
    project = Project(settings)
    CODE = {variant.name: VariantCode.of(variant).digest for variant in settings.variants}
    warnings += project.table.warnings
except DelemeraError as error:
    sys.exit(f"\nError: {error}\n")

layout, RESULTS = project.layout, project.layout.root
SCENES, VARIANTS = list(project.table.scenes), list(project.variants)
HAS_STEPS = any(variant.steps for variant in settings.variants)
FIGURES = figures_for(settings.diagnose.quick, bool(SCENES), HAS_STEPS)

IS_BRIEF = is_brief() and workflow.is_main_process and not workflow.output_settings.dryrun
TERMINAL = internals.BriefTerminal() if IS_BRIEF else None

if workflow.is_main_process:
    STAMPS = StampBook(layout)
    internals.judge_by_stamps(STAMPS)
    if SITE:
        batch_jobs.submit_to(SITE, workflow, settings, STAMPS, USES_CONDA, logger.warning)
    else:
        warnings += abandoned_job_warnings()
    ALIVE = internals.clear_stale_locks(Path(".snakemake"))
    if not workflow.output_settings.dryrun:
        warnings += orphans.take_over(RESULTS)
    warnings += upgrade.upgrade_warnings(layout, list(project.table.sites))
    for warning in warnings:
        logger.warning(f"Warning: {warning}")


wildcard_constraints:
    scene="[^/]+",
    site="[^/]+",
    variant="[^/]+",


def log_of(name):
    return RESULTS / "logs" / f"{name}.log"


def benchmark_of(name):
    return RESULTS / "benchmarks" / f"{name}.tsv"


def job_python():
    """A conda environment's own Python, or else the one that runs Snakemake."""
    return "python" if USES_CONDA else sys.executable


def of_site(path_of):
    return lambda wildcards: path_of(project.table.scenes[wildcards.scene].site)


def command_of(script, stage):
    """The start of a command for `run_command`. It takes `output`, so it reruns nothing."""

    def command(wildcards, output):
        shared = dict(wildcards.items(), results=str(RESULTS), strict=config["strict"])
        log = log_of(f"{stage}/{wildcards[0]}")
        return [job_python(), str(SCRIPTS / f"{script}.py"), str(log), json.dumps(shared)]

    return command


def search_config(wildcards, output):
    """Snakemake does not track a parameter that takes `output`, so this alone reruns nothing."""
    return json.dumps(config)


def searches():
    """The searches that the verdict rests on: none in quick mode."""
    variants = [] if config["diagnose"]["quick"] else VARIANTS
    return [layout.search(variant) / name for variant in variants for name in (SUMMARY, FINISHED)]


def context_of(variant):
    return [layout.context(kind) for kind in settings.variant(variant).context]


def fold_recipe():
    """What makes the table out of date, beside the chips and the variants."""
    recipe = {"folds": config["cross_validation"], "confidence": config["diagnose"]["confidence"]}
    recipe["champion_factor"] = config["search"]["champion_factor"]
    if settings.searches_folds:
        methods = {name: as_json(Method.of(settings, name)) for name in VARIANTS}
        return recipe | {"births": config["search"]["births"], "searches": methods}
    trials = {name: as_json(Plan.of(settings).fold(name)) for name in VARIANTS}
    return recipe | {"training": config["training"], "trials": trials}


def dsm_list_for(wildcards):
    reads_others = "others" in settings.variant(wildcards.variant).context
    return [layout.dsm_list()] if reads_others else []


def prepare_run():
    internals.lift_default_rate_limit(workflow.scheduler)
    upgrade.keep_unstamped_answer(layout)
    if TERMINAL:
        TERMINAL.start(workflow, layout)


def report_outcome():
    if TERMINAL:
        TERMINAL.stop()
    # `check` has said all that it found. The results hold only what earlier runs found.
    if set(workflow.dag_settings.targets) == {"check"}:
        return
    current = internals.current_results(workflow)
    notes = [
        *outcome.search_notes(layout, VARIANTS, STARTED),
        *outcome.variant_notes(layout, VARIANTS),
        *outcome.scene_notes(layout, SCENES),
        *(outcome.pair_notes(layout, settings.variants) if project.table.pairs else []),
        *outcome.chip_notes(layout),
        *prediction_notes(layout, VARIANTS, list(project.table.without_truth), current),
        *outcome.preflight_notes(layout, STARTED),
        *fold_notes(layout, STARTED),
        *outcome.verdict_notes(layout, STARTED, bool(project.table.pairs)),
    ]
    outcome.reopen_short_searches(layout, VARIANTS)
    if notes:
        print("", *notes, sep="\n", file=sys.stderr)
