from dataclasses import replace

import pytest

from delemera.core.layout import Layout
from delemera.core.records import save
from delemera.diagnosis.trials import gather_trials
from delemera.search.fingerprint import longer_genome
from delemera.search.folder import Champion, Summary
from delemera.training import tasks
from delemera.training.birth import evaluate
from tests.support.stages import settings
from tests.support.tasks import GENOME, RESOURCES, task
from tests.support.trials import FITTED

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
    found = longer_genome(genome, settings(search=search).search)
    assert (found["optimizer"], found["learning_rate"], found["schedule"]) == trainer


def test_a_timid_champion_learns_more_than_its_own_trainer_would(small_project):
    timid = task(small_project, TIMID, steps_per_epoch=60)
    continued = replace(timid, genome=longer_genome(timid.genome, settings().search))
    skills = [evaluate(one, RESOURCES).validation.skill for one in (continued, timid)]
    assert skills[0] > skills[1]


def test_the_controls_use_the_trainer_that_the_champion_ended_with(tmp_path, monkeypatch):
    class Echo:
        def submit(self, fitted, job, kind):
            return job

        def result(self, ticket):
            return ticket

    layout, genome = Layout(tmp_path), GENOME | TIMID
    save(layout.normalization("global"), FITTED)
    report = tasks.TrainingReport(tasks.ValidationScores(0), [], "", False, 5, 0, 0)
    champion = Champion(0, 0, genome, report)
    summary = Summary("global", "", "", "", 1, 1, False, {}, champion, tasks.TestScores(0), {})
    save(layout.search("global") / "summary.json", summary)
    monkeypatch.setattr("delemera.diagnosis.trials.search_progress", lambda folder: None)
    found = gather_trials(layout, settings(variants=["global"]), Echo()).variants["global"]
    assert found.genome == genome
    assert found.fits_one_batch.genome["optimizer"] == "adamw"
