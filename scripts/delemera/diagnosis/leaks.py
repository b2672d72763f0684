"""Leaks that no control can see: an input made from the truth, and ground in two splits."""

from collections import Counter
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats

from delemera.dataset.bands import HEIGHTS, LabelledChip
from delemera.dataset.store import ChipStore
from delemera.diagnosis.records import SharedGround

_BAND_CHIPS, _BAND_PIXELS, _FEWEST_PIXELS = 48, 4096, 64
_HELD_OUT_PIXELS, _TRAINING_PIXELS = 2**22, 2**26
_PEAK, _PATCH, _FEWEST_HEIGHTS, _FEWEST_SHARED = np.ones((9, 9), np.uint8), 5, 14, 3
_MIXERS = np.random.default_rng(0).integers(2**62, size=_PATCH**2)


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    one, other = one - one.mean(), other - other.mean()
    scale = np.sqrt((one @ one) * (other @ other))
    return float(abs(one @ other) / scale) if scale > 0 else 0.0


def _likeness(band: np.ndarray, heights: np.ndarray, error: np.ndarray) -> float:
    """1 for any monotonic function of the error or of its size, and for the truth in any unit."""
    ranks = stats.rankdata([band, error, np.abs(error)], axis=1)
    # A better DSM also foretells the large errors. Only the truth foretells the small ones.
    misses = np.abs(error - np.median(error))
    small = misses <= np.median(misses)
    known = np.stack([heights[small] - heights[small].mean(), np.ones(small.sum())], axis=1)
    both = np.stack([band[small], error[small]], axis=1)
    rest = both - known @ np.linalg.lstsq(known, both, rcond=None)[0]
    return max(
        _correlation(ranks[0], ranks[1]), _correlation(ranks[0], ranks[2]), _correlation(*rest.T)
    )


def likeness_to_truth(store: ChipStore, bands: list[str]) -> dict[str, float]:
    """For each band but the DSM, the median over some training chips."""
    found: dict[str, list[float]] = {name: [] for name in bands if name != HEIGHTS}
    for chip in store.chips(store.sample("train", _BAND_CHIPS)):
        for name, values in found.items():
            layers = np.stack([chip.bands[name], chip.heights, chip.error]).astype(np.float64)
            known = layers[:, np.isfinite(layers).all(axis=0)][:, :_BAND_PIXELS]
            if known.shape[1] >= _FEWEST_PIXELS:
                values.append(_likeness(*known))
    return {name: float(np.median(values)) for name, values in found.items() if values}


def _landmarks(chip: LabelledChip) -> Iterator[int]:
    """Hashes of the centimetres around each peak of the DSM and of the truth.

    They survive another crop, a flip, a quarter turn and a vertical offset.
    """
    rim = np.s_[_PATCH // 2 : -(_PATCH // 2), _PATCH // 2 : -(_PATCH // 2)]
    for surface in (chip.heights, chip.heights - chip.error):
        filled = np.where(np.isfinite(surface), surface, -np.inf)
        is_peak = (filled == cv2.dilate(filled, _PEAK))[rim]
        patches = sliding_window_view(surface, (_PATCH, _PATCH))[is_peak].reshape(-1, _PATCH**2)
        patches = np.sort(patches[np.isfinite(patches).all(axis=1)], axis=1)
        centimetres = (100 * (patches[:, -1:] - patches)).round().astype(np.int64)
        # Flat or coarsely stored ground would match by chance.
        is_rich = (np.diff(centimetres, axis=1) != 0).sum(axis=1) >= _FEWEST_HEIGHTS
        yield from (centimetres[is_rich] @ _MIXERS).tolist()


def shared_ground(store: ChipStore) -> SharedGround:
    """Which of a sample of held-out chips show ground that a training chip does too."""
    most = 1 + _HELD_OUT_PIXELS // store.size**2
    held_out = np.union1d(store.sample("validation", most), store.sample("test", most))
    holders: dict[int, set[int]] = {}
    for index, chip in zip(held_out.tolist(), store.chips(held_out), strict=True):
        for landmark in _landmarks(chip):
            holders.setdefault(landmark, set()).add(index)
    training = store.sample("train", 1 + _TRAINING_PIXELS // store.size**2)
    twins: dict[int, int] = {}
    for index, chip in zip(training.tolist(), store.chips(training), strict=True):
        shared = Counter(one for mark in set(_landmarks(chip)) for one in holders.get(mark, ()))
        # A scene that the user holds out may lie on trained blocks, and the chips stage says so.
        apart = (one for one in shared if store.blocks[one] != store.blocks[index])
        twins |= {one: index for one in apart if shared[one] >= _FEWEST_SHARED}
    scenes = {str(store.scenes[one]): str(store.scenes[twin]) for one, twin in twins.items()}
    return SharedGround(len(held_out), len(twins), dict(sorted(scenes.items())))
