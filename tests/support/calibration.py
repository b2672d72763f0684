import numpy as np

from delemera.model.calibration import Sample, fit_bound
from delemera.targets.kinds import AbsoluteError


def bound_of(predictions, targets):
    """The calibration of an `absolute` model, from one scene."""
    sample = Sample(predictions[None], targets, targets, np.zeros(len(targets)))
    return fit_bound(AbsoluteError(1), sample)
