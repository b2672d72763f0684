"""Whether a user's `prediction_NAME` column can be judged, by its sign, its unit and its cover."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from delemera.core.records import save
from delemera.core.spelling import PREDICTION_BAND, PREDICTION_COLUMN
from delemera.core.warnings import warn
from delemera.dataset.bands import column_of
from delemera.geodata.statistics import mean_deviation, weighted_median
from delemera.scoring.scores import skill

if TYPE_CHECKING:  # The verdict reads the checks on a login node, and must not import zarr.
    from delemera.dataset.store import ChipStore


def prediction_bands(store: ChipStore) -> dict[str, str]:
    """Give the band of each `prediction_NAME`, by NAME. Of a raster's several, it is the first."""
    bands = {
        column_of(band).removeprefix(PREDICTION_BAND): band
        for band in reversed(store.bands)
        if band.startswith(PREDICTION_BAND)
    }
    return dict(sorted(bands.items()))


def _wrong_sign(predicted: np.ndarray, most_negative: float = 0.1) -> str:
    """Describe values that look signed. A linear output may dip below 0, and still mean a size."""
    share = float(np.mean(predicted < 0))
    if share <= most_negative:
        return ""
    return (
        f"{share:.0%} of its values are below 0, and an absolute error never is. If they are "
        "signed errors, give their size: "
        '`gdal_calc -A FILE --calc="abs(A)" --outfile NEW_FILE`.'
    )


def _has_skill(predicted: np.ndarray, errors: np.ndarray, least: float = 0.05) -> bool:
    return skill(float(np.abs(predicted - errors).mean()), mean_deviation(errors)) >= least


def _best_factor(predicted: np.ndarray, errors: np.ndarray) -> float:
    """Find the factor with the least absolute misses: the weighted median of the ratios."""
    is_positive = predicted > 0
    if not is_positive.any():
        return 1.0
    ratios = errors[is_positive] / predicted[is_positive]
    return float(weighted_median(ratios, predicted[is_positive])) or 1.0


def _wrong_unit(
    predicted: np.ndarray, errors: np.ndarray, doubtful: float = 2.5, absurd: float = 10
) -> str:
    """Describe values that are `doubtful` times too large or small, and have skill once scaled.

    A foot is 3.28. Those that are `absurd` times too large on average need show no skill.
    """
    factor = _best_factor(predicted, errors)
    times = max(factor, 1 / factor)
    is_rescued = times >= doubtful and _has_skill(factor * predicted, errors)
    if not is_rescued and np.median(predicted) <= absurd * errors.mean():
        return ""
    return (
        f"its values are about {float(f'{times:.2g}'):,g} times too "
        f"{'large' if factor < 1 else 'small'} for the typical error. Give the median absolute "
        "error in metres, and not another unit, a scaled value or a standard deviation."
    )


def _uneven_cover(errors: np.ndarray, is_predicted: np.ndarray, tolerance: float = 0.2) -> str:
    """Describe holes that depend on the error, and so leave pixels that are easier to predict."""
    scored = errors[is_predicted]
    measures = np.mean, mean_deviation
    if all(abs(of(scored) - of(errors)) <= tolerance * of(errors) for of in measures):
        return ""
    return (
        f"it predicts only {is_predicted.mean():.0%} of the pixels, and they are no fair sample. "
        f"Their errors are {scored.mean():.2f} m on average and vary by "
        f"{mean_deviation(scored):.2f} m, against {errors.mean():.2f} and "
        f"{mean_deviation(errors):.2f} m for all. Give a value for every pixel that has a height."
    )


@dataclass(frozen=True)
class PredictionCheck:
    """`cover` is the share of the test pixels that it predicts. A `fault` bars a verdict."""

    cover: float
    fault: str = ""

    @classmethod
    def of(cls, predicted: np.ndarray, errors: np.ndarray) -> PredictionCheck:
        """Check predictions against absolute errors. Both are (chip, y, x), with NaN if unknown."""
        is_labelled = np.isfinite(errors)
        is_scored = is_labelled & np.isfinite(predicted)
        if not is_scored.any():
            return cls(0.0)
        is_asked = is_labelled
        if _has_skill(predicted[is_scored], errors[is_scored]):
            # Its skill is not owed to the choice of chips, so it may be given for only some.
            is_asked = is_labelled & is_scored.any(axis=(1, 2), keepdims=True)
        fault = (
            _wrong_sign(predicted[is_scored])
            or _wrong_unit(predicted[is_scored], errors[is_scored])
            or _uneven_cover(errors[is_asked], is_scored[is_asked])
        )
        return cls(float(is_scored.sum() / is_labelled.sum()), fault)


@dataclass(frozen=True)
class PredictionChecks:
    """The stored record, with a check for each NAME."""

    columns: dict[str, PredictionCheck]


def check_predictions(store: ChipStore, output: Path, most_pixels: int = 2**23) -> None:
    """Check each `prediction_NAME` column on a sample of the test chips, and warn of faults."""
    checks = {}
    indices = store.sample_pixels("test", most_pixels)
    for name, band in prediction_bands(store).items():
        layers = [
            np.stack([chip.bands[band], np.where(chip.counted, np.abs(chip.error), np.nan)])
            for chip in store.chips(indices)
        ]
        checks[name] = PredictionCheck.of(*np.stack(layers, axis=1))
        if checks[name].fault:
            warn(f"`{PREDICTION_COLUMN}{name}` gets no score: {checks[name].fault}")
    save(output, PredictionChecks(checks))
