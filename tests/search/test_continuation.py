import pytest

import delemera
from delemera.core.files import write_record
from delemera.core.layout import Layout
from delemera.diagnosis.trials import gather_trials
from delemera.search.continuation import continued_genome
from delemera.training.champion import finish_champion
from delemera.training.evaluate import evaluate
from tests.support.stages import settings
from tests.support.tasks import GENOME, SEAT, task

TIMID = {"optimizer": "sgd", "learning_rate": 0.003, "momentum": 0.8, "schedule": "constant"}


@pytest.mark.parametrize(
    ("search", "trainer"),
    [
        ({}, ("adamw", 0.005, "one_cycle")),
        ({"genes": {"schedule": ["constant"]}}, ("adamw", 0.005, "constant")),
        ({"genes": {"optimizer": ["sgd"]}}, ("sgd", 0.03, "one_cycle")),
        ({"genes": {"learning_rate": [0.02, 0.04]}}, ("sgd", 0.03, "one_cycle")),
        ({"inherit": False}, ("sgd", 0.03, "constant")),
        ({"strategy": "random"}, ("sgd", 0.03, "constant")),
    ],
)
def test_the_trainer_changes_only_with_inheritance_and_where_the_user_left_it(search, trainer):
    genome = GENOME | TIMID | {"learning_rate": 0.03}
    found = continued_genome(genome, settings(search=search)["search"])
    assert (found["optimizer"], found["learning_rate"], found["schedule"]) == trainer


def test_a_timid_champion_learns_more_than_its_own_trainer_would(small_project, tmp_path):
    timid = task(small_project, TIMID, steps_per_epoch=60)
    continued = continued_genome(timid["genome"], settings()["search"])
    outcome = finish_champion(
        timid | {"continued_genome": continued, "model": str(tmp_path / "model"), "fitness": 0},
        SEAT,
    )
    skill = outcome["training"]["validation"]["skill"]
    assert skill == evaluate(timid | {"genome": continued}, SEAT)["fitness"]
    assert skill > evaluate(timid, SEAT)["fitness"]
    assert delemera.load_model(tmp_path / "model").genome == timid["genome"]


def test_the_controls_use_the_trainer_that_the_champion_ended_with(tmp_path, monkeypatch):
    class Echo:
        def submit(self, variant, trial):
            return trial

        def outcome(self, ticket):
            return ticket

    layout, genome = Layout(tmp_path), GENOME | TIMID
    write_record(layout.normalization("global"), {})
    summary = {"champion": {"genome": genome}, "test": {"skill": 0}}
    write_record(layout.search("global") / "summary.json", summary)
    monkeypatch.setattr("delemera.diagnosis.trials.search_progress", lambda folder: None)
    found = gather_trials(layout, settings(variants=["global"]), Echo())["variants"]["global"]
    assert found["genome"] == genome
    assert found["fits_one_batch"]["genome"]["optimizer"] == "adamw"
