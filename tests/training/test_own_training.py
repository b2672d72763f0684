"""The user's loss and augmentation, and the curves that a training leaves."""

from dataclasses import replace

import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from delemera.core.records import as_json
from delemera.core.user_code import Code, UserCodeError
from delemera.evolution.individuals import Birth, Individual, Outcome
from delemera.evolution.journal import Journal
from delemera.reporting.tensorboard import write_logs
from delemera.training.birth import evaluate
from delemera.training.own_training import OwnTraining
from delemera.training.tasks import Checkpoints
from tests.support.tasks import RESOURCES, task

CODE = """
import numpy as np

def l1(prediction, target):
    return (prediction - target).abs()

def mean(prediction, target):
    return l1(prediction, target).mean()

def detached(prediction, target):
    return l1(prediction, target).detach()

def scramble(inputs, target):
    return inputs, target[np.random.permutation(len(target))].flip(-1)

def inputs_only(inputs, target):
    return inputs
"""


@pytest.fixture
def training(small_project, tmp_path):
    (tmp_path / "train.py").write_text(CODE)

    def order(key, name, genes=None):
        small_project.fit({"name": name, key: f"{tmp_path}/train.py:{name}"})
        return task(small_project, genes, variant=name, epochs=1)

    return order


def test_an_own_loss_takes_the_place_of_the_genes(small_project, training):
    ours = evaluate(task(small_project, {"loss": "l1"}, epochs=1), RESOURCES)
    assert evaluate(training("loss", "l1", {"loss": "mse"}), RESOURCES) == ours


def test_an_own_augmentation_changes_training_and_resumes_exactly(training, tmp_path):
    order = training("augment", "scramble")
    whole = evaluate(order, RESOURCES)
    assert whole.validation.skill < 0.05
    evaluate(replace(order, checkpoints=Checkpoints(str(tmp_path / "state"), 0)), RESOURCES)
    resumed = replace(order, checkpoints=Checkpoints(str(tmp_path / "state")))
    assert evaluate(resumed, RESOURCES) == whole


@pytest.mark.parametrize(
    ("loss", "augment", "cause"),
    [
        ("mean", None, "a loss for each pixel"),
        ("detached", None, "no gradient"),
        (None, "inputs_only", "Return `inputs, target`"),
    ],
)
def test_a_fault_in_either_is_named(tmp_path, loss, augment, cause):
    (tmp_path / "train.py").write_text(CODE)
    codes = [name and Code(f"train.py:{name}", "train.py") for name in (loss, augment)]
    with pytest.raises(UserCodeError, match=rf"train\.py, line \d+.*{cause}"):
        OwnTraining(*codes, tmp_path).rehearse(3, 8)


def test_tensorboard_reads_a_births_falling_loss(small_project, tmp_path):
    report = evaluate(task(small_project), RESOURCES)
    assert [step for step, _ in report.losses] == list(range(3, 61, 3))
    assert sum(loss for _, loss in report.losses[-5:]) < sum(loss for _, loss in report.losses[:5])
    outcome = Outcome("ok", report.validation.skill, details=as_json(report))
    Journal(tmp_path / "journal.jsonl").add_individual(Individual(Birth(0, None, {}), outcome))
    (events,) = (write_logs(tmp_path) / "birth_0").iterdir()
    loaded = EventFileLoader(str(events)).Load()
    steps = [event.step for event in loaded if any(v.tag == "loss" for v in event.summary.value)]
    assert steps == [step for step, _ in report.losses]
