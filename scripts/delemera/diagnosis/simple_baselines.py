"""What a table of one hand-made feature predicts. They read the chips before normalisation."""

import numpy as np

from delemera.dataset.bands import HEIGHTS, ORTHOS, Chip
from delemera.dataset.derived import local_mean
from delemera.dataset.fitted import FittedVariant, target_values
from delemera.dataset.others import others_median
from delemera.dataset.preprocessing import read_bands
from delemera.dataset.store import ChipStore

_WINDOW, _BINS, _FITTED_PIXELS = 5, 32, 2_000_000


def features(chip: Chip, fitted: FittedVariant) -> dict[str, np.ndarray]:
    heights = read_bands(chip, [HEIGHTS], fitted.mask_water)[HEIGHTS].astype(np.float64)
    near = local_mean(heights, 3)
    # Differences beside a void would be cliffs down to 0.
    near[local_mean(np.isfinite(heights).astype(float), 3) < 0.01] = np.nan
    found = {
        "roughness": np.sqrt(
            (local_mean(heights**2, _WINDOW) - local_mean(heights, _WINDOW) ** 2).clip(0)
        ),
        "slope": np.hypot(*np.gradient(near)) / chip.pixel_size,
        "curvature": near - heights,
    }
    if fitted.orthos == list(ORTHOS):
        left, right = (
            (chip.bands[side] - local_mean(chip.bands[side], 3 * _WINDOW))
            / fitted.moments[side].deviation
            for side in ORTHOS
        )
        found["left_right"] = local_mean(np.abs(left - right), _WINDOW)
    if (median := others_median(chip)) is not None:
        found["others_median"] = np.abs(heights - median)
    return found


class SimpleBaselines:
    """For each feature, the best constant in each of 32 equally full bins of training ground."""

    def __init__(self, store: ChipStore, fitted: FittedVariant) -> None:
        self._fitted, goal = fitted, fitted.goal
        self._tables: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        chips = list(store.chips(store.sample("train", 1 + _FITTED_PIXELS // store.size**2)))
        targets = np.stack([target_values(chip, goal, fitted.mask_water) for chip in chips])
        targets[~np.stack([chip.counted for chip in chips])] = np.nan
        each = [features(chip, fitted) for chip in chips]
        for name in each[0]:
            values = np.stack([found[name] for found in each])
            known = np.isfinite(values + targets)
            if known.any():
                edges = np.unique(np.quantile(values[known], np.arange(1, _BINS) / _BINS))
                bins, wanted = np.searchsorted(edges, values[known]), targets[known]
                groups = (wanted[bins == number] for number in range(len(edges) + 1))
                table = [
                    goal.best_constant(g) if g.size else fitted.baselines.constant for g in groups
                ]
                self._tables[name] = edges, np.array(table)

    def predict(self, chip: Chip) -> dict[str, np.ndarray]:
        predictions = {}
        constant = np.float32(self._fitted.baselines.constant)
        found = features(chip, self._fitted)
        for name, (edges, table) in self._tables.items():
            looked_up = table[np.searchsorted(edges, np.nan_to_num(found[name]))]
            is_known = np.isfinite(found[name])
            predictions[name] = np.where(is_known, looked_up, constant)
        return predictions
