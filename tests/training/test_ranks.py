"""Training on several ranks and in half precision, against one rank in float32."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from delemera.cluster.tasks import Resources
from delemera.core.records import load
from delemera.dataset.bands import Moments
from delemera.dataset.fitted import FittedVariant
from delemera.training.birth import run_training
from delemera.training.stepper import safe_precision
from tests.support.tasks import task


def weights_after(order, resources):
    network = run_training(order, resources).predictor.network
    return {name: value.numpy() for name, value in network.state_dict().items()}


def test_two_ranks_with_a_crop_each_train_as_one_does_with_both(small_project, tmp_path):
    genes = {"batch_size": 2, "optimizer": "sgd", "learning_rate": 0.05}
    order = task(small_project, genes, epochs=1, steps_per_epoch=6)
    ranks = [Resources(n, 2, uses_gpus=False, meeting_file=str(tmp_path / "meet")) for n in (0, 1)]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        together, _ = pool.map(weights_after, [order, order], ranks)
    for name, alone in weights_after(order, Resources(uses_gpus=False)).items():
        np.testing.assert_allclose(together[name], alone, atol=2e-3, err_msg=name)


@pytest.mark.parametrize(
    ("normalize", "highest", "half", "is_used"),
    [
        ("global", 60, torch.float16, True),
        ("global", 60, torch.bfloat16, False),
        ("global", 1500, torch.float16, False),
        ("none", 60, torch.float16, False),
        ("local", 1500, torch.bfloat16, True),
    ],
)
def test_half_precision_is_used_only_where_it_keeps_the_heights(
    small_project, normalize, highest, half, is_used
):
    fitted = load(FittedVariant, small_project.layout.normalization("global"))
    moments = {"dsm": Moments(highest / 2, highest / 2, (0, highest))}
    fitted = replace(fitted, normalize=normalize, moments=moments)
    assert safe_precision(half, fitted) == (half if is_used else None)
