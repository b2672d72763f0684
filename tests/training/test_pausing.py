"""A training that is paused and resumed, and what feeds it."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from delemera.cluster.tasks import Progress
from delemera.training.birth import data_source, evaluate, variant_data
from delemera.training.data import VariantData, prefetched
from delemera.training.stepper import Stepper
from delemera.training.tasks import Checkpoints, SavedNetwork
from tests.support.tasks import GENOME, RESOURCES, data_files, task

NO_BARS = (-np.inf, -np.inf)


def weights_and_report(order, path):
    report = evaluate(replace(order, leave=str(path)), RESOURCES)
    return path.read_bytes(), report


def pausing(order, folder, at=0):
    return replace(order, checkpoints=Checkpoints(str(folder / "state"), at))


@pytest.mark.parametrize("optimizer", ["adamw", "rmsprop", "sgd"])
def test_a_training_paused_after_every_step_ends_as_an_unbroken_one(
    small_project, tmp_path, optimizer
):
    genes = {"optimizer": optimizer, "dropout": 0.2}
    parent = SavedNetwork(GENOME, str(tmp_path / "parent"))
    evaluate(replace(task(small_project, steps_per_epoch=1), leave=parent.weights), RESOURCES)
    order = task(small_project, genes, epochs=3, steps_per_epoch=4, frozen_share=0.5)
    order = replace(order, bars=NO_BARS, parent=parent)
    unbroken = weights_and_report(order, tmp_path / "unbroken")
    pauses = [evaluate(pausing(order, tmp_path), RESOURCES) for _ in range(11)]
    assert [(pause.step, pause.steps) for pause in pauses] == [(n, 12) for n in range(1, 12)]
    assert weights_and_report(pausing(order, tmp_path), tmp_path / "resumed") == unbroken


def test_a_kill_loses_only_the_steps_since_the_last_save(stages, tmp_path, monkeypatch):
    """With a store that outgrows the cache, whose sample of chips must resume too."""
    monkeypatch.setattr("delemera.training.data._CACHE_BYTES", 0)
    monkeypatch.setattr("delemera.dataset.store._CHUNK_PIXELS", 1)
    monkeypatch.setattr("delemera.training.trainer.Checkpointer.is_due", lambda _, n: n == 7)
    order = task(stages.small_project(), steps_per_epoch=6)
    unbroken = weights_and_report(order, tmp_path / "unbroken")
    order, taken, step = pausing(order, tmp_path, np.inf), [], Stepper._step

    def step_until_killed(*arguments):
        taken.append(step(*arguments))
        if len(taken) == 9:
            raise KeyboardInterrupt

    monkeypatch.setattr(Stepper, "_step", step_until_killed)
    with pytest.raises(KeyboardInterrupt):
        evaluate(order, RESOURCES)
    assert weights_and_report(order, tmp_path / "resumed") == unbroken
    assert len(taken) == 12 + 2


def test_a_state_that_is_damaged_or_another_trainings_is_not_resumed(small_project, tmp_path):
    order, state = pausing(task(small_project), tmp_path), tmp_path / "state"
    assert [evaluate(order, RESOURCES).step for _ in range(2)] == [1, 2]
    state.write_bytes(state.read_bytes()[:-100] + b"\x01" * 100)
    assert evaluate(order, RESOURCES).step == 1
    assert evaluate(replace(order, seed=1), RESOURCES).step == 1


def test_a_state_that_cannot_be_saved_does_not_fail_the_training(small_project, tmp_path):
    (tmp_path / "file").touch()
    assert isinstance(
        evaluate(pausing(task(small_project), tmp_path / "file"), RESOURCES), Progress
    )


def test_looks_change_nothing_unless_one_is_below_its_bar(small_project, tmp_path):
    order = task(small_project, {"dropout": 0.1}, epochs=1, steps_per_epoch=20, frozen_share=0.6)
    weights, report = weights_and_report(replace(order, bars=NO_BARS), tmp_path / "looked")
    assert weights == weights_and_report(order, tmp_path / "plain")[0]
    stopped = evaluate(replace(order, bars=(report.looks[0], report.looks[1] + 1e-6)), RESOURCES)
    assert (stopped.stopped, stopped.steps, stopped.looks) == ("hopeless", 10, report.looks)


def test_prefetching_reads_the_same_items_on_another_thread_and_passes_errors_on():
    def items():
        yield from ((number, threading.get_ident()) for number in range(10))
        raise KeyError

    found = []
    with pytest.raises(KeyError):
        found.extend(prefetched(items(), torch.device("meta")))
    assert [number for number, _ in found] == list(range(10))
    assert threading.get_ident() not in {thread for _, thread in found}


def test_staged_chips_give_the_same_crops_and_are_decoded_once_a_node(
    stages, tmp_path, monkeypatch
):
    monkeypatch.setattr("delemera.training.data._CACHE_BYTES", 0)
    monkeypatch.setattr("delemera.dataset.store._CHUNK_PIXELS", 1)
    monkeypatch.setattr("delemera.training.data._SPARE_BYTES", 0)
    files, disk = data_files(stages.small_project()), str(tmp_path / "disk")

    def crops(data):
        rng = np.random.default_rng(0)
        return np.concatenate([part.ravel() for _ in range(20) for part in data.crops(9, 8, rng)])

    plain = crops(VariantData(data_source(files, None)))
    first, second, third = (variant_data.__wrapped__(files, disk) for _ in range(3))
    np.testing.assert_array_equal(crops(first), plain)
    second.store.read_chunk = None
    np.testing.assert_array_equal(crops(second), plain)
    for staged in (tmp_path / "disk").glob("prepared-*/*"):
        staged.write_bytes(staged.read_bytes()[:-9])
    np.testing.assert_array_equal(crops(third), plain)


def test_crops_are_the_same_when_several_threads_prepare_them(stages, monkeypatch):
    monkeypatch.setattr("delemera.dataset.store._CHUNK_PIXELS", 1)
    source = data_source(data_files(stages.small_project()), None)
    crops = []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=threads: count)
        crops.append(VariantData(source).crops(9, 16, np.random.default_rng(0))[0])
    np.testing.assert_array_equal(*crops)
