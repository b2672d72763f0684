import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import delemera
from delemera.network.genes import TrainerGenes
from delemera.network.tiramisu.layers import Tiramisu
from delemera.training.birth import data_source, evaluate, run_training, variant_data
from delemera.training.data import VariantData
from delemera.training.stepper import as_one_parameter, make_optimizer
from tests.support.tasks import GENOME, RESOURCES, data_files, saved_model, task


def test_training_learns_and_repeats_exactly(small_project):
    first = evaluate(task(small_project), RESOURCES)
    assert first.validation.skill > 0.2
    assert (first.stopped, first.steps) == ("epoch_budget", 60)
    assert evaluate(task(small_project), RESOURCES) == first
    assert (
        evaluate(replace(task(small_project), seed=1), RESOURCES).validation.skill
        != first.validation.skill
    )


@pytest.mark.parametrize(
    "genes",
    [
        {"optimizer": "sgd", "learning_rate": 0.05, "loss": "huber_log", "schedule": "constant"},
        {"optimizer": "rmsprop", "learning_rate": 0.003, "loss": "l1_log", "schedule": "cosine"},
        {"loss": "mse", "dropout": 0.1},
    ],
)
def test_every_optimiser_loss_and_schedule_learns(small_project, genes):
    assert evaluate(task(small_project, genes), RESOURCES).validation.skill > 0.1


@pytest.mark.parametrize("target", ["gradient", "class"])
def test_the_other_targets_are_learned(small_project, target):
    small_project.fit({"name": target, "target": target})
    assert evaluate(task(small_project, variant=target), RESOURCES).validation.skill > 0.1


def test_the_surface_is_learned(small_project):
    small_project.fit({"name": "surface", "target": "surface"})
    order = task(small_project, variant="surface", steps_per_epoch=120)
    assert evaluate(order, RESOURCES).validation.skill > 0.1


def test_a_start_gives_its_weights_to_the_channels_of_the_same_name(small_project):
    variant = {"name": "started", "target": "surface", "start": "base", "mask_water": True}
    fitted = small_project.fit(variant)
    base = delemera.load_model("base")
    order = task(small_project, base.genome | {"learning_rate": 0.0}, variant="started", epochs=1)
    trained = run_training(order, RESOURCES, variant_data(order.data, None)).predictor.network
    ours = [fitted.channels.index(name) for name in base.fitted.network_channels]
    assert ours[0] > 0 and not trained.first.weight[:, : ours[0]].any()
    torch.testing.assert_close(trained.first.weight[:, ours], base.network.first.weight)


def test_a_store_larger_than_the_cache_is_learned_and_repeats_exactly(stages, monkeypatch):
    monkeypatch.setattr("delemera.training.data._CACHE_BYTES", 0)
    monkeypatch.setattr("delemera.dataset.store._CHUNK_PIXELS", 1)
    data = VariantData(data_source(data_files(stages.small_project()), None))
    first, second = (run_training(task(stages), RESOURCES, data).report for _ in range(2))
    assert first == second
    assert first.validation.skill > 0.1


def test_a_store_larger_than_the_cache_prepares_only_the_chunk_that_is_drawn(stages, monkeypatch):
    monkeypatch.setattr("delemera.training.data._CACHE_BYTES", 0)
    monkeypatch.setattr("delemera.dataset.store._CHUNK_PIXELS", 4 * 32**2)
    prepared = []

    class Counting(VariantData):
        def layers(self, index, chip):
            prepared.append(index)
            return super().layers(index, chip)

    data = Counting(data_source(data_files(stages.small_project()), None))
    data.crops(1, 8, np.random.default_rng(0))
    assert len(prepared) <= data.store.chunk < len(data.store.indices("train"))


def test_training_stops_when_validation_stalls(small_project):
    outcome = evaluate(
        task(small_project, {"learning_rate": 0.0}, epochs=40, steps_per_epoch=2), RESOURCES
    )
    assert outcome.stopped == "stalled"
    assert outcome.curve[-3] == max(outcome.curve) == outcome.validation.skill


def test_the_flop_budget_cuts_the_steps(small_project):
    outcome = evaluate(task(small_project, max_gflops=1), RESOURCES)
    assert 0.7 < outcome.gflops <= 1
    assert outcome.steps < 60


@pytest.mark.parametrize(("share", "measured"), [(0, 20), (0.25, 15), (0.75, 5)])
def test_statistics_are_frozen_for_the_last_steps_across_epochs(
    small_project, share, measured, monkeypatch
):
    skills = iter([0.1, 0.2])  # So that the last epoch's network is the one kept.
    monkeypatch.setattr("delemera.training.trainer.skill", lambda *_: next(skills))
    network = run_training(
        task(small_project, steps_per_epoch=10, frozen_share=share), RESOURCES
    ).predictor.network
    counts = {int(v) for name, v in network.state_dict().items() if name.endswith("_tracked")}
    assert counts == {measured}


@pytest.mark.parametrize("optimizer", ["adamw", "rmsprop", "sgd"])
def test_parameters_updated_as_one_end_where_separate_ones_do(optimizer):
    genome, ends = GENOME | {"optimizer": optimizer, "weight_decay": 0.01}, []
    for gather in (list, lambda parameters: [as_one_parameter(list(parameters))]):
        torch.manual_seed(0)
        network = Tiramisu(genome, 2).to(torch.float64, memory_format=torch.channels_last)
        updater = make_optimizer(gather(network.parameters()), TrainerGenes.of(genome))
        for _ in range(3):
            updater.zero_grad(set_to_none=False)
            network(torch.randn(2, 2, 8, 8).double()).square().mean().backward()
            updater.step()
        ends.append(network.state_dict())
    torch.testing.assert_close(*ends)


def test_divergence_and_running_out_of_memory_are_named(small_project):
    wild = {"optimizer": "sgd", "learning_rate": 1e30, "loss": "mse"}
    assert evaluate(task(small_project, wild), RESOURCES).status == "diverged"
    assert evaluate(task(small_project, {"growth": 10**13}), RESOURCES).status == "out_of_memory"


def test_unknown_targets_give_no_gradient(small_project, monkeypatch):
    data = variant_data(data_files(small_project), None)
    crops = data.crops

    def unknown(*arguments):
        inputs, targets = crops(*arguments)
        return inputs, targets * np.nan

    monkeypatch.setattr(data, "crops", unknown)
    genes = {"optimizer": "sgd", "weight_decay": 0}
    one, many = (
        run_training(task(small_project, genes, steps_per_epoch=steps), RESOURCES, data).predictor
        for steps in (1, 5)
    )
    torch.testing.assert_close(list(one.network.parameters()), list(many.network.parameters()))


def test_crops_come_from_training_chips_in_all_eight_turns_with_their_targets(small_project):
    data = variant_data(data_files(small_project), None)
    known = {}
    for batch in data.batches(data.store.indices("train"), None):
        for layers in np.concatenate([batch.inputs, np.nan_to_num(batch.targets[:, None])], axis=1):
            for turn in range(8):
                turned = np.rot90(layers if turn < 4 else layers[:, ::-1], turn, axes=(1, 2))
                known[turned.tobytes()] = turn
    inputs, targets = data.crops(100, 32, np.random.default_rng(0))
    crops = np.concatenate([inputs, np.nan_to_num(targets[:, None])], axis=1)
    assert {known[crop.tobytes()] for crop in crops} == set(range(8))


def test_a_saved_champion_reproduces_its_test_score(small_project, tmp_path):
    scores = saved_model(task(small_project), tmp_path / "model")
    model = delemera.load_model(tmp_path / "model")
    chips = delemera.open_chips(small_project.layout.root).load()
    chips = chips.isel(chip=chips.split.values == "test")
    said = np.stack([model.predict_chip(dsm) for dsm in chips.dsm.values])
    gaps = np.abs(said - np.abs(chips.error.values))[chips.counted.values]
    assert np.nanmean(gaps) == pytest.approx(scores.mae, rel=1e-4)

    weights = tmp_path / "model" / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-40] + bytes(40))
    with pytest.raises(delemera.DelemeraError, match="does not match its checksum"):
        delemera.load_model(tmp_path / "model")
    description = tmp_path / "model" / "model.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format": 99}))
    with pytest.raises(delemera.DelemeraError, match="Upgrade delemera"):
        delemera.load_model(tmp_path / "model")
    for damaged in ("[]", '{"format": 1}'):
        description.write_text(damaged)
        with pytest.raises(delemera.DelemeraError, match=r"model.json: is damaged"):
            delemera.load_model(tmp_path / "model")
