"""A fixed sample of a store's pixels, on which every predictor is scored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from rasterio.windows import Window

from delemera.cluster.pool import ThreadPool
from delemera.core.layout import Layout
from delemera.dataset.bands import Chip, LabelledChip
from delemera.dataset.others import summary
from delemera.dataset.preprocessing import Preprocessing
from delemera.dataset.store import ChipStore
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.stack.companions import companions_of
from delemera.stack.registration import Survey

_MOST_CHIPS = 400
_SHARE_OF_PIXELS = 0.1
_BATCH = 16


@dataclass(frozen=True)
class Pixels:
    """`masks` say which pixels of each chip are in the sample."""

    indices: np.ndarray
    chips: list[LabelledChip]
    masks: np.ndarray

    @classmethod
    def of(cls, store: ChipStore, wanted: np.ndarray) -> Self:
        """`wanted` is a mask of the store's chips."""
        rng = np.random.default_rng(0)
        indices = np.sort(rng.permutation(np.flatnonzero(wanted))[:_MOST_CHIPS])
        chips = list(store.chips(indices))
        known = np.stack([np.isfinite(chip.error) & chip.counted for chip in chips])
        return cls(indices, chips, known & (rng.random(known.shape) < _SHARE_OF_PIXELS))

    @property
    def errors(self) -> np.ndarray:
        return np.abs(np.stack([chip.error for chip in self.chips]))[self.masks]

    def by_network(
        self, predictor: Callable[[np.ndarray], np.ndarray], preprocessing: Preprocessing
    ) -> np.ndarray:
        batches = (self.chips[at : at + _BATCH] for at in range(0, len(self.chips), _BATCH))
        said = [predictor(np.stack(list(map(preprocessing.inputs, batch)))) for batch in batches]
        return np.concatenate(said)[self.masks]

    def by_chip(self, predict: Callable[[Chip, np.ndarray], np.ndarray]) -> np.ndarray:
        pairs = zip(self.chips, self.masks, strict=True)
        return np.concatenate([predict(chip, mask) for chip, mask in pairs if mask.any()])

    def skill(self, said: np.ndarray, constant: float | None = None) -> float:
        """By default against these pixels' own best constant."""
        errors = self.errors
        plain = np.median(errors) if constant is None else constant
        return float(1 - np.abs(said - errors).mean() / np.abs(plain - errors).mean())

    def with_companions(self, store: ChipStore, count: int, seed: int) -> Self:
        """Each scene keeps `count` of its site's other DSMs, drawn at random."""
        layout = Layout(Path(store.path).parent)
        rng = np.random.default_rng(seed)
        chips = {}
        for scene in np.unique(store.scenes[self.indices]).tolist():
            site = store.sites[store.scenes == scene][0]
            pool = np.unique(store.scenes[(store.sites == site) & (store.scenes != scene)])
            names = [scene, *rng.permutation(pool)[:count].tolist()]
            rows = [Scene(name, "", Source("dsm", str(layout.surface(name)))) for name in names]
            stack = Survey.of(rows, ThreadPool.of()).registered(ThreadPool.of())
            companions = companions_of(stack, stack.by_id[scene]).reader()
            for place in np.flatnonzero(store.scenes[self.indices] == scene).tolist():
                chip = self.chips[place]
                row, column = store.corners[self.indices[place]]
                theirs = companions.read(Window(int(column), int(row), store.size, store.size))
                chips[place] = replace(chip, context=chip.context | summary(chip.heights, theirs))
        return replace(self, chips=[chips[place] for place in range(len(chips))])
