import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import delemera
from delemera.audit.findings import Audit, Finding
from delemera.config.genes import gene_ranges
from delemera.core.layout import Layout
from delemera.core.user_code import Code
from delemera.diagnosis.records import Trials, VariantTrials
from delemera.diagnosis.verdict import reach_verdict
from delemera.network.tiramisu.genome import TiramisuSpace, stock_genome
from delemera.network.tiramisu.layers import Tiramisu
from delemera.reporting.figures import as_latex, write_tables
from delemera.reporting.search import (
    architecture,
    explained_share,
    levels_of,
    share_interval,
    title_of,
)
from delemera.reporting.style import pixel_rows
from tests.support.trials import FITTED, trials

GENOMES = [
    TiramisuSpace(gene_ranges("laptop", {})).sample(random.Random(seed)) for seed in range(4)
]


@pytest.mark.parametrize("genome", [stock_genome(), *GENOMES])
def test_the_drawn_widths_are_the_networks(genome):
    network = Tiramisu(genome, 3)
    levels = [*network.encoder, network.bottleneck, *network.decoder]
    expected = [network.first.out_channels, *(level.outputs for level in levels), 1]
    assert [level.maps for level in levels_of(genome, 1)] == expected


def test_a_surface_model_is_drawn_with_its_own_outputs_and_loss():
    base = delemera.load_model("base")
    outputs = base.network(torch.zeros(1, len(base.fitted.network_channels), 16, 16)).shape[1]
    results = SimpleNamespace(trials={"base": VariantTrials(base.fitted, [], base.genome)})
    drawn = architecture(results)
    assert (drawn.rows[-1]["part"], drawn.rows[-1]["maps"]) == ("head", outputs) != ("head", 1)
    assert "fused height" in drawn.figure.axes[0].get_title("left")


@pytest.mark.parametrize(
    ("changes", "loss"),
    [
        ({}, "l1"),
        ({"target": "class"}, "cross-entropy"),
        ({"target": "class", "loss": Code("train.py:focal", "train.py")}, "train.py:focal"),
    ],
)
def test_the_named_loss_is_the_one_that_trained(changes, loss):
    title = title_of(stock_genome() | {"loss": "l1"}, replace(FITTED, **changes))
    assert title.endswith(f"loss: {loss}")


def test_a_gene_that_decides_fitness_stands_out_from_one_that_does_not():
    rates, idle = np.random.default_rng(0).random((2, 200)).tolist()
    fitness = [-abs(rate - 0.5) for rate in rates]
    assert explained_share(rates, fitness, is_choice=False) > 0.6
    assert explained_share(idle, fitness, is_choice=False) < 0.03
    assert share_interval(rates, fitness, False)[0] > 0.5 > share_interval(idle, fitness, False)[1]


def test_latex_keeps_text_as_text_and_has_no_negative_zero():
    table = as_latex(["name", "low"], [{"name": r"a_b\input{x}", "low": -1e-9}])
    assert r"a\_b\textbackslash{}input\{x\} & $0.000$ \\" in table


def test_a_maps_numbers_count_from_its_bottom_left():
    rows = pixel_rows({}, 2.0, a=np.array([[1, np.nan], [np.nan, np.nan]]), b=np.diag([np.nan, 5]))
    assert rows[0] == {"x_m": 1, "y_m": 3, "a": 1, "b": None}
    assert rows[-1] == {"x_m": 3, "y_m": 1, "a": None, "b": 5}


def test_a_table_with_no_rows_is_left_out_and_only_an_earlier_runs_is_removed(tmp_path):
    def written(*findings):
        tried = Trials(True, {}, {"one": trials(0.3)})
        write_tables(Layout(tmp_path), reach_verdict(tried, Audit(1, findings), 0.05, 0.95))
        return {path.name for path in (tmp_path / "tables").iterdir()}

    always = {"skills.csv", "skills.tex", "verdicts.csv", "verdicts.tex"}
    tilt = Finding("tilt", "align", ("a",), "", {}, "", 1, corrupts_scores=False)
    assert written(tilt) == always | {"findings.csv", "findings.tex"}
    (tmp_path / "tables/findings.xlsx").write_text("mine")
    assert written() == always | {"findings.xlsx"}
