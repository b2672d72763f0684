"""The altitudes at which a model was trained.

The range of its heights cannot tell: towers and blunders stretch it, and it spans the gap between
two sites.
"""

import numpy as np

from delemera.core.files import Record
from delemera.training.data import VariantData

_MOST_CHIPS, _USUAL_SHARE = 4096, 0.8


def training_altitudes(data: VariantData) -> Record:
    """The fewest steps of height that hold four fifths of the training chips' medians."""
    quartiles = [
        np.nanquantile(batch.heights, [0.25, 0.5, 0.75], axis=(1, 2))
        for batch in data.batches("train", _MOST_CHIPS)
    ]
    low, medians, high = np.concatenate(quartiles, axis=1)
    # In steep country, neighbouring chips' medians lie far apart.
    step = max(1.0, float(np.median(high - low)) / 2)
    bins, counts = np.unique(np.floor(medians / step).astype(int), return_counts=True)
    by_count = np.sort(counts)[::-1]
    least = by_count[np.searchsorted(by_count.cumsum(), _USUAL_SHARE * len(medians))]
    return {"step": step, "bins": bins[counts >= least].tolist()}


def is_familiar(medians: np.ndarray, altitudes: Record) -> np.ndarray:
    """Whether each chip's median height is in one of those steps."""
    return np.isin(np.floor(medians / altitudes["step"]), altitudes["bins"])
