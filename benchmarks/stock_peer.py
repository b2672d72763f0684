"""The stock Tiramisu with its own optimiser, on two cores, for as long as a search took."""

import time

import torch

from delemera.core.files import Record, read_record
from delemera.core.layout import Layout
from delemera.network.tiramisu.genome import stock_genome
from delemera.training.champion import score_on_test_ground
from delemera.training.data import VariantData
from delemera.training.ranks import Ranks
from delemera.training.trainer import Trained, train

# Five levels halve a crop of 32 to one pixel, so this is the cheapest step that it can take.
_CROP, _EPOCHS, _VALIDATION_CHIPS = 32, 5, 32


def stock_scores(layout: Layout, variant: str, seed: int, seconds: float) -> Record:
    """Budgets count steps, so two short trainings first find what a step and a validation cost."""
    torch.set_num_threads(2)
    data = VariantData(layout.chips(), read_record(layout.normalization(variant)))
    budget = {"crop": _CROP, "max_gflops": None, "validation_chips": _VALIDATION_CHIPS}
    budget["frozen_share"] = 0

    def timed(epochs: int, steps: int) -> tuple[float, Trained]:
        start = time.monotonic()
        length = {"epochs": epochs, "patience": epochs, "steps_per_epoch": steps}
        trained = train(stock_genome(), data, budget | length, seed, Ranks())
        return time.monotonic() - start, trained

    _, short, long = (timed(1, steps)[0] for steps in (1, 1, 21))
    step = (long - short) / 20
    taken, trained = timed(_EPOCHS, max(1, round((seconds / _EPOCHS - short) / step) + 1))
    scores = score_on_test_ground(trained.network, data)["test"]
    return dict(scores, seconds=round(taken), steps=trained.report["steps"])
