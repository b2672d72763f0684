"""What the mending gained: networks trained on the old and on the mended data, in pairs.

Mended labels change the question, so each project's own skill says nothing of the other's. Here
both networks of a pair read the mended test chips, and are scored on the same pixels.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from delemera.audit.fix_summary import Gain
from delemera.config.settings import Settings
from delemera.core.layout import Layout
from delemera.dataset.bands import LabelledChip
from delemera.diagnosis.jobs import Trial
from delemera.diagnosis.plan import Plan
from delemera.diagnosis.statistics import paired_difference
from delemera.execution.tasks import Failure, Resources
from delemera.training.data import VariantData
from delemera.training.evaluate import data_source, run_training
from delemera.training.tasks import DataFiles, Training


class _Side:
    """One project's variant, which trains as the diagnosis's paired runs do in quick mode."""

    def __init__(self, layout: Layout, variant: str, threads: int) -> None:
        root = Layout(layout.root.absolute())
        self._files = DataFiles(str(root.chips()), str(root.normalization(variant)))
        self._resources = Resources(threads=threads)
        self.data = VariantData(data_source(self._files, None))

    def predict(self, trial: Trial, chips: list[LabelledChip]) -> list[np.ndarray] | None:
        """None if the training fails."""
        order = Training(self._files, trial.genome, trial.budget, trial.seed)
        if isinstance(trained := run_training(order, self._resources, self.data), Failure):
            return None
        found: list[np.ndarray] = []
        for start in range(0, len(chips), self.data.chips_per_batch):
            batch = chips[start : start + self.data.chips_per_batch]
            found += list(
                trained.predictor(np.stack([*map(self.data.preprocessing.inputs, batch)]))
            )
        return found if all(np.isfinite(values).all() for values in found) else None


class _TestGround:
    """The mended test pixels that both sides rate, on blocks that the old side never saw."""

    def __init__(self, old: VariantData, new: VariantData, most_chips: int | None) -> None:
        self._goal, store, seen = new.fitted.goal, new.store, old.store.splits != "test"
        # Where whole scenes are held out, the question is about them, and their ground is shared.
        is_shared = np.isin(store.blocks, store.blocks[store.splits != "test"])
        is_unseen = is_shared | ~np.isin(store.blocks, old.store.blocks[seen])
        indices = [index for index in store.sample("test", most_chips) if is_unseen[index]]
        self.chips: list[LabelledChip] = []
        self._scored: list[tuple[str, np.ndarray]] = []
        kept = []
        for index, chip in zip(indices, store.chips(np.array(indices, int)), strict=True):
            is_scored = chip.counted & np.isfinite(old.preprocessing.target(chip))
            targets = np.where(is_scored, new.preprocessing.target(chip), np.nan)
            if np.isfinite(targets).any():
                kept.append(index)
                self.chips.append(chip)
                self._scored.append((str(store.blocks[index]), targets))
        # Where only the variant changed, the old store has the context that the old one reads.
        is_same = old.store.digest == store.digest
        self.old_chips = list(old.store.chips(np.array(kept, int))) if is_same else self.chips
        constant = np.array(new.fitted.baselines.constant)
        self.constant_errors = self.errors([constant for _ in self.chips])

    def errors(self, predictions: list[np.ndarray]) -> np.ndarray:
        """Summed by block."""
        sums: dict[str, float] = defaultdict(float)
        for values, (block, targets) in zip(predictions, self._scored, strict=True):
            sums[block] += self._goal.error_sum(values, targets)
        return np.array(list(sums.values()))


def _obstacle(old: VariantData, new: VariantData) -> str | None:
    if old.fitted.goal.question != new.fitted.goal.question:
        return "its target was changed, so the old networks answer another question"
    if missing := sorted(set(old.fitted.bands) - set(new.fitted.bands)):
        return f"the old networks read `{missing[0]}`, which the mending took away"
    lost = set(old.fitted.context) - set(new.fitted.context)
    if lost and old.store.digest != new.store.digest:
        return f"the old networks need `{min(lost)}`, which the mended chips do not have"
    if old.store.block_size != new.store.block_size:
        return "the blocks changed size, and so the test ground. Set `chips.block_size`"
    return None


def _trials(settings: Settings, variant: str) -> list[Trial]:
    return Plan.of(replace(settings, diagnose=replace(settings.diagnose, quick=True))).paired(
        variant
    )


def compare(
    variant: str, before: tuple[Layout, Settings], after: tuple[Layout, Settings], threads: int
) -> Gain:
    """The interval covers both other test ground and other trainings."""
    old, new = (_Side(layout, variant, threads) for layout, _ in (before, after))
    if note := _obstacle(old.data, new.data):
        return Gain(note=note)
    section = after[1].diagnose
    ground = _TestGround(old.data, new.data, section.most_chips)
    constant = ground.constant_errors
    if len(constant) < 2 or not constant.sum():
        return Gain(note="fewer than two test blocks have an error to predict")
    pairs = []
    for old_trial, new_trial in zip(
        *(_trials(s, variant) for _, s in (before, after)), strict=True
    ):
        olds = news = new.predict(new_trial, ground.chips)
        if (old.data.fitted, old_trial) != (new.data.fitted, new_trial):
            olds = old.predict(old_trial, ground.old_chips)
        if olds and news:
            pairs.append([ground.errors(olds), ground.errors(news)])
    if len(pairs) < 2:
        return Gain(note="fewer than two pairs of trainings finished")
    old_errors, new_errors = np.array(pairs).swapaxes(0, 1)
    old_skill, new_skill = (
        float(1 - errors.mean(axis=0).sum() / constant.sum()) for errors in (old_errors, new_errors)
    )
    difference = paired_difference(old_errors - new_errors, constant, section.confidence)
    return Gain(
        old_skill, new_skill, difference.effect, difference.interval, len(pairs), len(constant)
    )
