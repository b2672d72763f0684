"""What a table of one hand-made feature predicts. They read the chips before normalisation."""

import numpy as np

from delemera.core.files import Record
from delemera.dataset.derived import local_mean
from delemera.dataset.preprocessing import masked, target
from delemera.dataset.store import Chip, StoreReader
from delemera.training.baselines import baseline_predictions

_WINDOW, _BINS, _FITTED_PIXELS = 5, 32, 2_000_000


def features(chip: Chip, fitted: Record) -> dict[str, np.ndarray]:
    heights = masked(chip, "dsm", fitted).astype(np.float64)
    near = local_mean(heights, 3)
    # Differences beside a void would be cliffs down to 0.
    near[local_mean(np.isfinite(heights).astype(float), 3) < 0.01] = np.nan
    found = {
        "roughness": np.sqrt(
            (local_mean(heights**2, _WINDOW) - local_mean(heights, _WINDOW) ** 2).clip(0)
        ),
        "slope": np.hypot(*np.gradient(near)) / chip["pixel_size"],
        "curvature": near - heights,
    }
    if "left" in chip and "right" in chip:
        left, right = (
            (chip[side] - local_mean(chip[side], 3 * _WINDOW))
            / fitted["moments"][side]["deviation"]
            for side in ("left", "right")
        )
        found["left_right"] = local_mean(np.abs(left - right), _WINDOW)
    return found


class SimpleBaselines:
    """For each feature, the best constant in each of 32 equally full bins of training ground."""

    def __init__(self, store: StoreReader, fitted: Record) -> None:
        self._fitted, self._tables = fitted, {}
        best = np.mean if fitted["target"] == "class" else np.median
        chips = list(store.chips(store.sample("train", 1 + _FITTED_PIXELS // store.size**2)))
        targets = np.stack([np.where(c["counted"], target(c, fitted), np.nan) for c in chips])
        each = [features(chip, fitted) for chip in chips]
        for name in each[0]:
            values = np.stack([found[name] for found in each])
            known = np.isfinite(values + targets)
            if known.any():
                edges = np.unique(np.quantile(values[known], np.arange(1, _BINS) / _BINS))
                bins, wanted = np.searchsorted(edges, values[known]), targets[known]
                groups = (wanted[bins == number] for number in range(len(edges) + 1))
                table = [best(g) if g.size else fitted["baselines"]["constant"] for g in groups]
                self._tables[name] = edges, np.array(table)

    def predict(self, chip: Chip) -> dict[str, np.ndarray]:
        predictions = baseline_predictions(chip["dsm"], self._fitted["baselines"])
        found = features(chip, self._fitted)
        for name, (edges, table) in self._tables.items():
            looked_up = table[np.searchsorted(edges, np.nan_to_num(found[name]))]
            is_known = np.isfinite(found[name])
            predictions[name] = np.where(is_known, looked_up, predictions["constant"])
        return predictions
