"""Heights above the ground. A model that saw nothing tall and true takes a tower for a blunder."""

from collections.abc import Iterable

import numpy as np

from delemera.dataset.bands import HEIGHTS, Chip, LabelledChip, level_of
from delemera.dataset.derived import roughness

_RIGHT_METRES, _TALLEST_QUANTILE = 1.0, 0.999
_FAR_FACTOR, _FAR_METRES = 1.5, 5.0


def _above_ground(chip: Chip) -> np.ndarray:
    return np.asarray(chip.heights - chip.context[level_of(HEIGHTS)])


def tallest_right(chips: Iterable[LabelledChip]) -> float | None:
    """How high these DSMs stand where they are right. The chips have `local`'s context."""
    right = np.concatenate([_above_ground(c)[np.abs(c.error) < _RIGHT_METRES] for c in chips])
    return float(np.nanquantile(right, _TALLEST_QUANTILE)) if np.isfinite(right).any() else None


def share_far_taller(chips: Iterable[Chip], tallest: float) -> float:
    """Only smooth surfaces count, since most blunders are rough."""
    limit, tall, known = max(_FAR_FACTOR * tallest, tallest + _FAR_METRES), 0, 0
    for chip in chips:
        is_smooth = roughness(chip.heights) < chip.pixel_size
        tall += int((is_smooth & (_above_ground(chip) > limit)).sum())
        known += int(np.isfinite(chip.heights).sum())
    return tall / max(known, 1)
