"""What each band of a prediction holds."""

import numpy as np

from delemera.model.folder import Model
from delemera.training.calibration import upper_bound

_LEAST_COVERAGE = 0.85


def _predicts_mean(model: Model) -> bool:
    """A squared loss leads a network to the mean, where the others lead it to the median."""
    return bool(model.genome["loss"] == "mse" and model.preprocessing["target"] != "class")


def band_units(model: Model) -> dict[str, str]:
    """Each band's description, and its unit."""
    target, threshold = model.preprocessing["target"], model.preprocessing["threshold"]
    if target == "class":
        return {f"probability of absolute error above {threshold:g} m": "1"}
    quantity, unit = ("gradient error", "m/m") if target == "gradient" else ("absolute error", "m")
    names = [f"{'mean' if _predicts_mean(model) else 'median'} {quantity} ({unit})"]
    if model.bound:
        names.append(f"{model.bound['level']:.0%} upper bound of {quantity} ({unit})")
    return dict.fromkeys(names, unit)


def band_values(model: Model, predictions: np.ndarray) -> np.ndarray:
    bounds = [upper_bound(predictions, model.bound)] if model.bound else []
    return np.stack([predictions, *bounds])


def band_warnings(model: Model) -> list[str]:
    warnings = []
    if _predicts_mean(model):
        warnings.append(
            "The model was trained with the `mse` loss, so band 1 is a mean and not a median. For "
            "a median, leave `mse` out of `search.genes.loss`."
        )
    if not model.bound and model.preprocessing["target"] != "class":
        warnings.append("The model has no calibration from validation ground, so band 2 is absent.")
    coverage = model.bound["test_coverage"] if model.bound else None
    if coverage is not None and coverage < _LEAST_COVERAGE:
        warnings.append(
            f"Band 2 held for only {coverage:.0%} of the pixels on the model's test ground. Train "
            "on more ground, so that validation is more like the rest."
        )
    return warnings
