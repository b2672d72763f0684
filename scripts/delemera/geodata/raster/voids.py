"""Values that stand for "no height" although no tag says so."""

import numpy as np

_SENTINELS = (-999, -9999, -32767, -32768)
# The Dead Sea shore and Everest, with room for blunders and ellipsoid heights.
_LOWEST_METRES, _HIGHEST_METRES = -900, 9500


def may_hold_voids(raw: np.ndarray, metres: np.ndarray) -> bool:
    """A quick test on floats that spares most chunks the full one."""
    if raw.size == 0:
        return False
    is_possible = metres.min() > _LOWEST_METRES and metres.max() < _HIGHEST_METRES
    return not (is_possible and raw.min() > max(_SENTINELS))


def is_impossible(raw: np.ndarray, metres: np.ndarray) -> np.ndarray:
    """Sentinels are sought in the stored values, because -999 feet is a possible height."""
    void: np.ndarray = ~((metres > _LOWEST_METRES) & (metres < _HIGHEST_METRES))
    void |= np.isin(raw, _SENTINELS)
    if raw.dtype.kind in "iu" and raw.dtype.itemsize > 1:
        void |= raw == np.iinfo(raw.dtype).max
    return void
