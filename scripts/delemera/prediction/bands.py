"""What each band of a prediction holds."""

import numpy as np

from delemera.model.folder import Model

_LEAST_COVERAGE = 0.85


def _predicts_mean(model: Model) -> bool:
    """A squared loss leads a network to the mean, where the others lead it to the median."""
    return bool(model.genome["loss"] == "mse" and not model.fitted.goal.is_probability)


def band_units(model: Model) -> dict[str, str]:
    """Each band's description, and its unit."""
    goal, bound = model.fitted.goal, model.description.bound
    if goal.is_probability:
        return {f"probability of absolute error above {goal.threshold:g} m": goal.unit}
    quantity, unit = goal.quantity, goal.unit
    names = [f"{'mean' if _predicts_mean(model) else 'median'} {quantity} ({unit})"]
    if bound:
        names.append(f"{bound.level:.0%} upper bound of {quantity} ({unit})")
    return dict.fromkeys(names, unit)


def band_values(model: Model, predictions: np.ndarray) -> np.ndarray:
    bound = model.description.bound
    return np.stack([predictions, bound.above(predictions)] if bound else [predictions])


def band_warnings(model: Model) -> list[str]:
    warnings, bound = [], model.description.bound
    if _predicts_mean(model):
        warnings.append(
            "The model was trained with the `mse` loss, so band 1 is a mean and not a median. For "
            "a median, leave `mse` out of `search.genes.loss`."
        )
    if not bound and not model.fitted.goal.is_probability:
        warnings.append("The model has no calibration from validation ground, so band 2 is absent.")
    coverage = bound.test_coverage if bound else None
    if coverage is not None and coverage < _LEAST_COVERAGE:
        warnings.append(
            f"Band 2 held for only {coverage:.0%} of the pixels on the model's test ground. Train "
            "on more ground, so that validation is more like the rest."
        )
    return warnings
