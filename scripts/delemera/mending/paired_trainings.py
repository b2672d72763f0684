"""What a worker runs for `fix`: one training, scored on the mended test ground."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch

from delemera.cluster.tasks import Failure, Progress, Resources
from delemera.dataset.bands import LabelledChip
from delemera.dataset.splits import is_loose
from delemera.diagnosis.records import Order
from delemera.mending.comparison import SideErrors, SideTraining
from delemera.scoring.chips import Batch, DivergedError, scored_chips
from delemera.scoring.scores import CONSTANT, NETWORK, Scores
from delemera.training.birth import data_source, run_training, variant_data
from delemera.training.data import VariantData
from delemera.training.tasks import DataFiles
from delemera.training.trainer import Trained


class _MendedGround:
    """The mended test pixels that both sides rate, on blocks that the old side never saw."""

    def __init__(
        self, old: VariantData, new: VariantData, most_chips: int | None, reader: VariantData
    ) -> None:
        self._old = old
        self._new = new
        self._reader = reader
        self.store = store = new.store
        seen = old.store.blocks[np.isin(old.store.splits, ("train", "validation"))]
        trained_rows = old.store.scenes[np.isin(old.store.blocks, seen)]
        # A loose pair's block is no place, but the pair lies whole in one split.
        are_loose = np.array([is_loose(block) for block in store.blocks.tolist()])
        is_unseen = ~np.where(
            are_loose, np.isin(store.scenes, trained_rows), np.isin(store.blocks, seen)
        )
        indices = store.sample("test", most_chips)
        self.indices = indices[is_unseen[indices]]

    def _targets(self, chip: LabelledChip) -> np.ndarray:
        is_scored = chip.counted & np.isfinite(self._old.preprocessing.target(chip))
        return np.where(is_scored, self._new.preprocessing.target(chip), np.nan)

    def batches(self, indices: np.ndarray, device: torch.device | None) -> Iterator[Batch]:
        # Where only the variant changed, the old store has the context that the old one reads.
        source = self._reader if self._reader.store.digest == self.store.digest else self._new
        for start in range(0, len(indices), self._new.chips_per_batch):
            chosen = indices[start : start + self._new.chips_per_batch].tolist()
            chips = [source.chip(index) for index in chosen]
            yield Batch(
                chosen,
                np.stack([self._reader.preprocessing.inputs(chip) for chip in chips]),
                np.stack([self._targets(chip) for chip in chips]),
                np.stack([chip.heights for chip in chips]),
            )


def _obstacle(old: VariantData, new: VariantData) -> str | None:
    if old.fitted.prediction_target.question != new.fitted.prediction_target.question:
        return "its target was changed, so the old networks answer another question"
    missing = sorted(set(old.fitted.bands) - set(new.fitted.bands))
    if missing:
        return f"the old networks read `{missing[0]}`, which the mending took away"
    lost = set(old.fitted.context) - set(new.fitted.context)
    if lost and old.store.digest != new.store.digest:
        return f"the old networks need `{min(lost)}`, which the mended chips do not have"
    if old.store.block_size != new.store.block_size:
        return "the blocks changed size, and so the test ground. Set `chips.block_size`"
    return None


@lru_cache(maxsize=1)
def _original_data(files: DataFiles) -> VariantData:
    return VariantData(data_source(files, None))


def train_one_side(
    order: Order[SideTraining], resources: Resources
) -> SideErrors | Progress | Failure:
    """Train on the old or the mended data, and sum the errors on the mended test ground."""
    job = order.job
    old = _original_data(job.original)
    new = variant_data(order.data, resources.node_disk)
    note = _obstacle(old, new)
    if note:
        return SideErrors(note=note)
    files, data = (job.original, old) if job.is_original else (order.data, new)
    trained = run_training(job.trial.training(files, order.checkpoints), resources, data)
    if not isinstance(trained, Trained):
        return trained
    ground = _MendedGround(old, new, job.most_chips, data)
    scores = Scores(new.fitted.prediction_target)
    constant = {CONSTANT: new.fitted.baselines.constant}
    try:
        for chip in scored_chips(ground, ground.indices, trained.predictor):
            scores.add(chip.block, chip.targets, {**chip.predictions, **constant})
    except DivergedError as error:
        return Failure("diverged", str(error))
    return SideErrors(scores.errors(NETWORK), scores.errors(CONSTANT))
