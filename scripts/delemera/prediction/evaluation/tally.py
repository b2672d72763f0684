"""Sums and samples of any number of pixels, in bounded memory."""

import numpy as np

from delemera.diagnosis.statistics import gain_interval
from delemera.model.folder import Model
from delemera.prediction.evaluation.pixels import BLOCKS, Pixels
from delemera.prediction.evaluation.records import Score
from delemera.training.scores import Scores, skill

_CONFIDENCE = 0.95
_SAMPLE_PIXELS = 2**21


class Sample:
    """An even sample of all the columns that were added. It is all of them until there are many."""

    def __init__(self) -> None:
        self._rng, self._share = np.random.default_rng(0), 1.0
        self._parts: list[np.ndarray] = []

    def _thinned(self, values: np.ndarray, share: float) -> np.ndarray:
        return values[:, self._rng.random(values.shape[1]) < share]

    def add(self, *rows: np.ndarray) -> None:
        self._parts.append(self._thinned(np.stack(rows, dtype=np.float32), self._share))
        if sum(part.shape[1] for part in self._parts) > _SAMPLE_PIXELS:
            self._parts, self._share = [self._thinned(self.rows(), 0.5)], self._share / 2

    def rows(self) -> np.ndarray:
        return np.concatenate(self._parts, axis=1)


class Tally:
    """The scores of a scene, a site or a table. Each site has its own constant."""

    def __init__(self, model: Model) -> None:
        self._goal, self._bound = model.fitted.goal, model.description.bound
        self._scores = Scores.of(model.fitted)
        self._own, self._constant = np.zeros(BLOCKS), np.zeros(BLOCKS)
        self._covered, self._within_1m, self._error = 0, 0, 0.0

    def add(self, pixels: Pixels, constant: float, first_block: int = 0) -> None:
        """`first_block` parts one site's numbers from another's."""
        said, targets, errors = pixels.predictions, pixels.targets, np.abs(pixels.errors)
        blocks = (pixels.blocks + first_block) % BLOCKS
        self._scores.add(said, targets)
        self._own += np.bincount(blocks, self._goal.misses(said, targets), BLOCKS)
        self._constant += np.bincount(blocks, self._goal.misses(constant, targets), BLOCKS)
        self._within_1m += int((errors <= 1).sum())
        self._error += float(errors.sum(dtype=np.float64))
        if self._bound:
            self._covered += int((targets <= self._bound.above(said)).sum())

    def score(self) -> Score:
        found = self._scores.record()
        if not found.pixels:
            return Score()
        is_used = self._own + self._constant > 0
        own, constant = self._own[is_used], self._constant[is_used]
        return Score(
            skill=skill(float(own.sum()), float(constant.sum())),
            interval=gain_interval(constant - own, constant, _CONFIDENCE),
            mae=found.mae,
            coverage=self._covered / found.pixels if self._bound else None,
            iou=found.iou,
            ause=found.ause,
            true_error=self._error / found.pixels,
            true_share_within_1m=self._within_1m / found.pixels,
            pixels=found.pixels,
        )
