"""The workers' side of the diagnosis, with real trainings."""

from contextlib import ExitStack, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import delemera
from delemera.config.loading import resolve_settings
from delemera.core.errors import DelemeraError
from delemera.dataset.bands import Chip, Moments
from delemera.diagnosis.controls import CONTROLS
from delemera.diagnosis.judge import judge_variant
from delemera.diagnosis.plan import CONTROL_NAMES, Plan
from delemera.diagnosis.records import Order
from delemera.diagnosis.rivals import features
from delemera.diagnosis.runner import TrialRunner
from delemera.diagnosis.tasks import run_trial
from delemera.diagnosis.trials import gather_trials
from delemera.diagnosis.verdict import reach_verdict
from tests.support.inline_workers import InlineWorkers
from tests.support.stages import settings
from tests.support.tasks import RESOURCES, data_files
from tests.support.trials import FITTED, trials


def plan(steps, **genes):
    config = settings(training={"steps_per_epoch": steps, "crop": 8}, diagnose={"stock_steps": 300})
    return Plan.of(replace(config, search=replace(config.search, genes=genes)))


@pytest.fixture
def run(small_project):
    return lambda trial: run_trial(Order(trial, data_files(small_project)), RESOURCES)


@pytest.mark.parametrize(
    ("genes", "passed", "verdict"),
    [
        ({}, [True] * 3, "no_signal"),
        ({"learning_rate": [0, 0]}, [False, False, True], "trainer_fault"),
    ],
)
def test_the_controls_tell_a_working_trainer_from_a_broken_one(run, genes, passed, verdict):
    made = plan(60, **genes)
    controls = made.controls(made.paired("global")[0].genome)
    assert tuple(CONTROLS) == CONTROL_NAMES
    found = judge_variant(replace(trials(0.0), **{t.role: run(t) for t in controls}), 0.05, 0.95)
    assert [control.passed for control in found.controls.values()] == passed
    assert found.verdict == verdict


def test_block_sums_match_the_store_and_never_hold_training_ground(run, small_project):
    made = plan(5)
    errors = run(made.paired("global")[0]).errors["all"]
    champion = run(made.quick_champion(made.paired("global")[0].genome))
    tested = champion.test
    chips = delemera.open_chips(small_project.layout.root).load()
    sizes = np.where(chips.counted, np.abs(chips.error), np.nan)
    splits, blocks = chips.split.values, chips.block.values
    constant = np.nanmedian(sizes[splits == "train"])
    assert set(errors) == set(blocks[splits != "train"])
    for block, (_, error) in errors.items():
        assert error == pytest.approx(np.nansum(np.abs(sizes[blocks == block] - constant)), 1e-4)
    assert set(tested) == {
        "network",
        "constant",
        "height_lookup",
        "roughness",
        "slope",
        "curvature",
    }
    for found in tested.values():
        assert set(found.blocks) == set(blocks[splits == "test"])
        assert sum(found.blocks.values()) / found.scores.pixels == pytest.approx(found.scores.mae)
    assert tested["curvature"].scores.skill > 0.1, "this noise shows in the curvature"
    assert champion.references["trees"].scores.skill > tested["curvature"].scores.skill - 0.02
    for parts in (champion.breakdown.by_scene, champion.breakdown.by_size):
        assert sum(part.pixels for part in parts.values()) == tested["network"].scores.pixels
    assert all(splits[suspect.chip] != "train" for suspect in champion.suspects)


def test_the_stock_network_is_scored_with_its_steps(run):
    outcome = run(replace(replace(plan(5), stock_steps=1).stock(), most_chips=1))
    assert outcome.steps == 1
    assert outcome.test["network"].scores.pixels > 0


def test_by_default_a_start_from_the_base_model_can_afford_all_its_steps():
    started = {"name": "surface", "target": "surface", "start": "base", "inputs": ["dsm", "others"]}
    chosen = resolve_settings({"scenes": "scenes.csv", "variants": [started, "global"]})
    usual = Plan.of(chosen)
    larger, same = (usual.for_variant(variant).budget for variant in chosen.variants)
    four_crops = 4 * delemera.load_model("base").network.training_flops(64) / 1e9
    assert same.max_gflops < four_crops * larger.steps_per_epoch < larger.max_gflops
    assert same == usual.budget


def test_the_simple_features_on_a_plane_with_agreeing_orthos():
    row, column = np.mgrid[:32, :32].astype("f4")
    grey = np.random.default_rng(0).random((32, 32), "f4")
    chip = Chip(
        {"dsm": 0.3 * row + 0.4 * column, "left": grey, "right": 2 * grey + 9}, row < 0, 0.5
    )
    moments = {"left": Moments(0, 1), "right": Moments(0, 2)}
    found = features(chip, replace(FITTED, moments=moments))
    expected = {"slope": 1, "curvature": 0, "roughness": 0.5 * 2**0.5, "left_right": 0}
    assert {name: values[16, 16] for name, values in found.items()} == pytest.approx(
        expected, abs=1e-4
    )


class WorkersWithADeadline(InlineWorkers):
    """From the `last` task on, a training pauses after one step."""

    def __init__(self, last):
        super().__init__()
        self._left = last

    def run(self, task):
        self._left -= 1
        order = task.argument
        if self._left <= 0:
            order = replace(order, checkpoints=replace(order.checkpoints, pause_at=0))
        return super().run(replace(task, argument=order))


def test_a_diagnosis_that_two_deadlines_cut_ends_with_the_same_verdict(small_project, tmp_path):
    layout = small_project.layout
    diagnose = {"quick": True, "runs": 2, "stock_steps": 0, "curves": False}
    chosen = settings(variants=["global"], diagnose=diagnose, training={"steps_per_epoch": 6})

    def diagnosed(folder, last=99):
        workers = nullcontext(WorkersWithADeadline(last))
        cluster = SimpleNamespace(workers=lambda *_: workers)
        with ExitStack() as stack:
            runner = TrialRunner(layout, chosen.search, stack, lambda: cluster, None, folder)
            trials = gather_trials(layout, chosen, runner)
        return reach_verdict(trials, SimpleNamespace(findings=()), 0.05, 0.95)

    for last in (2, 4):
        with pytest.raises(DelemeraError, match="Time ran out"):
            diagnosed(tmp_path / "cut", last)
        assert list(tmp_path.rglob("*.paused"))
    assert diagnosed(tmp_path / "cut") == diagnosed(tmp_path / "unbroken")
