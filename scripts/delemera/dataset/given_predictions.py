"""Whether a user's `prediction_NAME` column can be judged, by its sign, its unit and its cover."""

from dataclasses import dataclass

import numpy as np

from delemera.core.spelling import PREDICTION_BAND, PREDICTION_COLUMN
from delemera.dataset.bands import column_of
from delemera.dataset.store import ChipStore
from delemera.scoring.scores import skill


def prediction_bands(store: ChipStore) -> dict[str, str]:
    """The band of each `prediction_NAME`, by NAME. Of a raster's several, it is the first."""
    bands = {
        column_of(band).removeprefix(PREDICTION_BAND): band
        for band in reversed(store.bands)
        if band.startswith(PREDICTION_BAND)
    }
    return dict(sorted(bands.items()))


def _wrong_sign(predicted: np.ndarray, most_negative: float = 0.1) -> str:
    """A linear output may dip a little below 0, and still mean a size."""
    share = float(np.mean(predicted < 0))
    if share <= most_negative:
        return ""
    return (
        f"{share:.0%} of its values are below 0, and an absolute error never is. If they are "
        "signed errors, give their size: "
        '`gdal_calc -A FILE --calc="abs(A)" --outfile NEW_FILE`.'
    )


def _wrong_unit(
    predicted: np.ndarray, errors: np.ndarray, farthest: float = 2.5, least_skill: float = 0.05
) -> str:
    """The factor that fits best is far from 1, and gives it skill. A foot's is 3.28."""
    is_positive = predicted > 0
    if not is_positive.any():
        return ""
    # The absolute misses are least at the median of the ratios, weighted by the predictions.
    ratios = errors[is_positive] / predicted[is_positive]
    order = np.argsort(ratios)
    weights = np.cumsum(predicted[is_positive][order], dtype=float)
    factor = float(ratios[order][np.searchsorted(weights, weights[-1] / 2)])
    misses = (np.abs(guess - errors).sum() for guess in (factor * predicted, np.median(errors)))
    if not factor or 1 / farthest < factor < farthest or skill(*misses) < least_skill:
        return ""
    times = float(f"{max(factor, 1 / factor):.2g}")
    size = f"{times:,g} times too {'large' if factor < 1 else 'small'}"
    return (
        f"its values follow the errors, but are about {size} to be metres. Convert them to "
        "metres, and undo any scaling that its training applied."
    )


def _uneven_cover(errors: np.ndarray, is_predicted: np.ndarray, tolerance: float = 0.2) -> str:
    """Holes that follow the error leave a question that is not the one our network was given."""
    whole = float(errors.mean())
    scored = float(errors[is_predicted].mean())
    if abs(scored - whole) <= tolerance * whole:
        return ""
    return (
        f"it predicts only {is_predicted.mean():.0%} of the pixels in its test chips, and those "
        f"are the {'easy' if scored < whole else 'hard'} ones. Their mean error is {scored:.2f} m, "
        f"and that of all is {whole:.2f} m. Give a value for every pixel that has a height."
    )


@dataclass(frozen=True)
class PredictionCheck:
    """`cover` is the share of the test pixels that it predicts. A `fault` bars a verdict."""

    cover: float
    fault: str = ""

    @classmethod
    def of(cls, predicted: np.ndarray, errors: np.ndarray) -> "PredictionCheck":
        """Both are (chip, y, x), with NaN where they are unknown. The errors are absolute."""
        is_labelled = np.isfinite(errors)
        is_scored = is_labelled & np.isfinite(predicted)
        if not is_scored.any():
            return cls(0.0)
        # It may be given for some DSMs or some ground alone.
        is_asked = is_labelled & is_scored.any(axis=(1, 2), keepdims=True)
        fault = (
            _wrong_sign(predicted[is_scored])
            or _wrong_unit(predicted[is_scored], errors[is_scored])
            or _uneven_cover(errors[is_asked], is_scored[is_asked])
        )
        return cls(float(is_scored.sum() / is_labelled.sum()), fault)


def check_predictions(store: ChipStore, most_pixels: int = 2**23) -> dict[str, PredictionCheck]:
    """Check each `prediction_NAME` column on a sample of the test chips, by NAME."""
    checks = {}
    indices = store.sample("test", 1 + most_pixels // store.size**2)
    for name, band in prediction_bands(store).items():
        layers = [
            np.stack([chip.bands[band], np.where(chip.counted, np.abs(chip.error), np.nan)])
            for chip in store.chips(indices)
        ]
        checks[name] = PredictionCheck.of(*np.stack(layers, axis=1))
    return checks


def prediction_warnings(store: ChipStore) -> list[str]:
    """Say which columns cannot be judged, before any training is spent beside them."""
    return [
        f"`{PREDICTION_COLUMN}{name}` cannot be judged: {check.fault}"
        for name, check in check_predictions(store).items()
        if check.fault
    ]
