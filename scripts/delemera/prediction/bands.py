"""Warnings about a prediction's bands."""

from delemera.model.folder import Model

_LEAST_COVERAGE = 0.85


def band_warnings(model: Model) -> list[str]:
    warnings, bound = [], model.description.bound
    if model.fitted.goal.predicts_mean(model.genome["loss"]):
        warnings.append(
            "The model was trained with the `mse` loss, so band 1 is a mean and not a median. For "
            "a median, leave `mse` out of `search.genes.loss`."
        )
    if not bound and model.fitted.goal.has_bound:
        warnings.append("The model has no calibration from validation ground, so band 2 is absent.")
    coverage = bound.test_coverage if bound else None
    if coverage is not None and coverage < _LEAST_COVERAGE:
        warnings.append(
            f"Band 2 held for only {coverage:.0%} of the pixels on the model's test ground. Train "
            "on more ground, so that validation is more like the rest."
        )
    return warnings
