"""Predictions that need no network, from what the normalize stage fitted on training ground."""

import numpy as np

from delemera.core.files import Record


def baseline_predictions(heights: np.ndarray, baselines: Record) -> dict[str, np.ndarray]:
    constant = np.full(heights.shape, baselines["constant"], np.float32)
    lookup = baselines["height_lookup"]
    if not lookup["bins"]:
        return {"constant": constant, "height_lookup": constant}
    # A height between or beyond the fitted bins takes after the nearest ones.
    bins = np.floor(np.nan_to_num(heights) / lookup["step"])
    return {
        "constant": constant,
        "height_lookup": np.interp(bins, lookup["bins"], lookup["values"]),
    }
