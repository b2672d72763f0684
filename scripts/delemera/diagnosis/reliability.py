"""Whether a champion's numbers can be taken at their word, on test ground."""

import numpy as np

from delemera.diagnosis.held_out import predicted
from delemera.diagnosis.records import ReliabilityBin
from delemera.model.calibration import Bound
from delemera.model.predictor import Predictor
from delemera.training.data import VariantData

_BINS, _CHIP_PIXELS = 12, 2**21


def reliability(
    predictor: Predictor, data: VariantData, bound: Bound | None
) -> list[ReliabilityBin]:
    """In equally full bins of the prediction."""
    indices, pairs = data.store.sample("test", 1 + _CHIP_PIXELS // data.size**2), []
    for found in predicted(predictor, data, indices):
        targets = data.preprocessing.target(found.chip)
        known = np.isfinite(targets) & found.chip.counted
        pairs.append(np.stack([found.values[known], targets[known]]))
    both = np.concatenate(pairs, axis=1)
    parts = np.array_split(both[:, np.argsort(both[0], kind="stable")], _BINS, axis=1)
    return [
        ReliabilityBin(
            predicted=float(np.median(said)),
            observed=data.fitted.goal.best_constant(targets),
            low=float(np.quantile(targets, 0.1)),
            high=float(np.quantile(targets, 0.9)),
            covered=float(np.mean(targets <= bound.above(said))) if bound else None,
        )
        for said, targets in parts
        if said.size
    ]
