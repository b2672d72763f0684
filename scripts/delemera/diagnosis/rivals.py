"""What a network must beat: tables of one hand-made feature, and boosted trees on many."""

from collections.abc import Callable, Iterable

import numpy as np

from delemera.dataset.bands import HEIGHTS, ORTHOS, Bands, Chip
from delemera.dataset.derived import local_mean, pair_channels, roughness
from delemera.dataset.fitted import FittedVariant, target_values
from delemera.dataset.others import others_median
from delemera.dataset.preprocessing import Preprocessing, read_bands
from delemera.dataset.steps import Standardize, centred
from delemera.dataset.store import ChipStore
from delemera.scoring.pixel_sample import PixelSample

_WINDOW = 5
_BINS = 32
_TABLE_PIXELS = 2_000_000


def features(chip: Chip, fitted: FittedVariant) -> dict[str, np.ndarray]:
    """Compute the simple baselines' features of a chip, each as (y, x), by name."""
    heights = read_bands(chip, [HEIGHTS], fitted.mask_water)[HEIGHTS].astype(np.float64)
    near = local_mean(heights, 3)
    # Differences beside a void would be cliffs down to 0.
    near[local_mean(np.isfinite(heights).astype(float), 3) < 0.01] = np.nan
    layers = {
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
        layers["left_right"] = local_mean(np.abs(left - right), _WINDOW)
    median = others_median(chip)
    if median is not None:
        layers["others_median"] = np.abs(heights - median)
    return layers


class SimpleBaselines:
    """For each feature, the best constant in each of 32 equally full bins of training ground."""

    def __init__(self, store: ChipStore, fitted: FittedVariant) -> None:
        self._fitted = fitted
        target = fitted.prediction_target
        self._tables: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        chips = list(store.chips(store.sample_pixels("train", _TABLE_PIXELS)))
        targets = np.stack([target_values(chip, target, fitted.mask_water) for chip in chips])
        targets[~np.stack([chip.counted for chip in chips])] = np.nan
        each = [features(chip, fitted) for chip in chips]
        for name in each[0]:
            values = np.stack([chip_features[name] for chip_features in each])
            known = np.isfinite(values + targets)
            if known.any():
                edges = np.unique(np.quantile(values[known], np.arange(1, _BINS) / _BINS))
                bins = np.searchsorted(edges, values[known])
                wanted = targets[known]
                groups = (wanted[bins == number] for number in range(len(edges) + 1))
                table = [
                    target.best_constant(g) if g.size else fitted.baselines.constant for g in groups
                ]
                self._tables[name] = edges, np.array(table)

    def predict(self, chip: Chip) -> dict[str, np.ndarray]:
        """Look up each baseline's prediction. Where its feature is unknown, it is the constant."""
        predictions = {}
        constant = np.float32(self._fitted.baselines.constant)
        layers = features(chip, self._fitted)
        for name, (edges, table) in self._tables.items():
            looked_up = table[np.searchsorted(edges, np.nan_to_num(layers[name]))]
            is_known = np.isfinite(layers[name])
            predictions[name] = np.where(is_known, looked_up, constant)
        return predictions


_WINDOWS = (5, 15, 31)
_MOST_CHIP_PIXELS = 2**22
_FITTED_PIXELS = 100_000
_TREES = 100
_SETTINGS = {
    "learning_rate": 0.1,
    "num_leaves": 31,
    "min_data_in_leaf": 100,
    "max_bin": 63,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


def pixel_features(bands: Bands, as_they_are: Iterable[np.ndarray] = ()) -> np.ndarray:
    """Compute what the trees see, as (y, x, feature), with NaN where a feature is unknown."""
    features = list(as_they_are)
    for values in bands.values():
        rough = roughness(values)
        features += [values, rough, local_mean(rough, _WINDOWS[1])]
        features += [values - local_mean(values, window) for window in _WINDOWS]
    if HEIGHTS in bands:
        known = np.isfinite(bands[HEIGHTS]).astype(np.float32)
        features += [centred(bands[HEIGHTS]), *(local_mean(known, size) for size in _WINDOWS)]
    if all(side in bands for side in ORTHOS):
        pair = list(pair_channels(*(bands[side] for side in ORTHOS)).values())
        features += [*pair, local_mean(pair[0], _WINDOWS[1])]
    return np.stack(features, axis=-1, dtype=np.float32)


def raw_view(preprocessing: Preprocessing) -> Callable[[Chip], Bands]:
    """Make a reader of the variant's bands before any step or normalisation, but scaled."""
    scale = Standardize(preprocessing.fitted.moments)
    return lambda chip: scale(preprocessing.read(chip))


class Trees:
    """`view` gives the bands that they see. They are fitted on a sample of training ground."""

    def __init__(
        self, store: ChipStore, preprocessing: Preprocessing, view: Callable[[Chip], Bands]
    ) -> None:
        import lightgbm

        self._view = view
        self._target = preprocessing.fitted.prediction_target
        self._others = preprocessing.others
        indices = store.sample_pixels("train", _MOST_CHIP_PIXELS)
        sample = PixelSample(_FITTED_PIXELS / (len(indices) * store.size**2))
        for chip in store.chips(indices):
            values = preprocessing.target(chip)
            sample.add(np.isfinite(values) & chip.counted, self._features(chip), values)
        features, targets = sample.layers()
        labels = self._target.to_trees(targets)
        settings = _SETTINGS | {"objective": self._target.tree_objective}
        self._booster = lightgbm.train(settings, lightgbm.Dataset(features, labels), _TREES)

    def _features(self, chip: Chip) -> np.ndarray:
        return pixel_features(self._view(chip), self._others(chip).values())

    def predict(self, chip: Chip, pixels: np.ndarray) -> np.ndarray:
        """Predict the target at the pixels of a mask."""
        features = self._features(chip)[pixels]
        return self._target.from_trees(np.asarray(self._booster.predict(features, num_threads=1)))
