"""The stock Tiramisu with its own optimiser, on two cores, for as long as a search took."""

import time

from delemera.cluster.tasks import Resources
from delemera.config.search import Budget
from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.core.records import as_json
from delemera.network.tiramisu.genome import stock_genome
from delemera.training.birth import run_training, variant_data
from delemera.training.champion import score_test_ground
from delemera.training.tasks import DataFiles, Training
from delemera.training.trainer import Trained

# Five levels halve a crop of 32 to one pixel, so this is the cheapest step that it can take.
_CROP = 32
_EPOCHS = 5
_VALIDATION_CHIPS = 32


def stock_scores(layout: Layout, variant: str, seed: int, seconds: float) -> Record:
    """Budgets count steps, so two short trainings first find what a step and a validation cost."""
    files = DataFiles(str(layout.chips()), str(layout.normalization(variant)))

    def timed(epochs: int, steps: int) -> tuple[float, Trained]:
        budget = Budget(
            crop=_CROP,
            epochs=epochs,
            steps_per_epoch=steps,
            max_gflops=None,
            frozen_share=0,
            patience=epochs,
            validation_chips=_VALIDATION_CHIPS,
        )
        start = time.monotonic()
        trained = run_training(Training(files, stock_genome(), budget, seed), Resources(threads=2))
        assert isinstance(trained, Trained), trained
        return time.monotonic() - start, trained

    _, short, long = (timed(1, steps)[0] for steps in (1, 1, 21))
    step = (long - short) / 20
    taken, trained = timed(_EPOCHS, max(1, round((seconds / _EPOCHS - short) / step) + 1))
    data = variant_data(files, None)
    scores = score_test_ground(
        trained.predictor, data, data.store.indices("test")
    ).by_block.record()
    return as_json(scores) | {"seconds": round(taken), "steps": trained.report.steps}
