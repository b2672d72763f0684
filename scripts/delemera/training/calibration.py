"""A bound that the true target stays under nine times in ten, fitted on validation ground."""

from itertools import pairwise

import numpy as np

from delemera.core.files import Record
from delemera.network.tiramisu.layers import Tiramisu
from delemera.training.data import VariantData
from delemera.training.trainer import predict

LEVEL = 0.9
# Shares of the pixels, in order of prediction. The bound changes fastest at the ends.
_EDGES = (0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 1)
_FEWEST_IN_A_BIN = 500
_MOST_CHIPS, _MOST_PIXELS = 1024, 2**22


def fit_bound(predictions: np.ndarray, targets: np.ndarray) -> Record:
    """For each band of predictions, the margin above them that covers `LEVEL` of the targets.

    One margin for all would be too wide on good ground and too narrow on bad.
    """
    edges = np.quantile(predictions, _EDGES)
    if (most_bins := len(predictions) // _FEWEST_IN_A_BIN) < 1 / _EDGES[1]:
        edges = np.quantile(predictions, np.linspace(0, 1, np.clip(most_bins, 1, 10) + 1))
    knots, margins = [], []
    for low, high in pairwise([*edges[:-1], np.inf]):
        if (inside := (predictions >= low) & (predictions < high)).any():
            knots.append(float(np.median(predictions[inside])))
            margins.append(max(0.0, float(np.quantile((targets - predictions)[inside], LEVEL))))
    return {"level": LEVEL, "predictions": knots, "margins": margins, "pixels": len(predictions)}


def upper_bound(predictions: np.ndarray, bound: Record) -> np.ndarray:
    margins = np.interp(predictions, bound["predictions"], bound["margins"])
    return np.asarray(predictions + margins, np.float32)


def _sample(network: Tiramisu, data: VariantData, split: str) -> np.ndarray:
    """(2, pixel): predictions and their targets."""
    rng, share = np.random.default_rng(0), _MOST_PIXELS / (_MOST_CHIPS * data.size**2)
    pairs = []
    for batch in data.batches(split, _MOST_CHIPS):
        kept = np.isfinite(batch.targets) & (rng.random(batch.targets.shape) < share)
        said = predict(network, batch.inputs, data.fitted)
        pairs.append(np.stack([said[kept], batch.targets[kept]]))
    return np.concatenate(pairs, axis=1)


def calibrate(network: Tiramisu, data: VariantData) -> Record | None:
    """None for a probability, which needs no bound, and where validation ground has no target."""
    if data.fitted["target"] == "class":
        return None
    said, targets = _sample(network, data, "validation")
    if not targets.size:
        return None
    bound = fit_bound(said, targets)
    said, targets = _sample(network, data, "test")
    is_covered = targets <= upper_bound(said, bound)
    return bound | {"test_coverage": float(is_covered.mean()) if targets.size else None}
