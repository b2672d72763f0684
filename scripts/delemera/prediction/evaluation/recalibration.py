"""A copy of a model, with its bound fitted to new ground."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from delemera.core.errors import DelemeraError, InputError
from delemera.model.calibration import fit_bound
from delemera.model.folder import Model, save_model
from delemera.prediction.evaluation.records import Recalibration
from delemera.prediction.outputs import require_writable


def require_recalibration_possible(model: Model, folder: Path, scores: Path) -> None:
    remedy = "Name a new folder for the recalibrated model."
    if not model.fitted.goal.has_bound:
        label = model.fitted.goal.label
        raise DelemeraError(f"This model predicts the {label}, so it has no bound to recalibrate.")
    require_writable(folder, remedy)
    if scores.resolve().is_relative_to(folder.resolve()):
        raise InputError(folder, "is where the scores go", remedy)
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(folder, "exists, and would be lost", "Remove it, or name a new folder.")


def _coverage_elsewhere(said: np.ndarray, targets: np.ndarray, blocks: np.ndarray) -> float | None:
    """Each half of the blocks tests a bound that was fitted to the other half."""
    is_even = blocks % 2 == 0
    if is_even.all() or not is_even.any():
        return None
    covered = 0
    for half in (is_even, ~is_even):
        bound = fit_bound(said[~half], targets[~half])
        covered += int((targets[half] <= bound.above(said[half])).sum())
    return covered / len(said)


def recalibrate(model: Model, sample: list[np.ndarray], folder: Path) -> Recalibration:
    """`sample` has the predictions, targets and blocks."""
    said, targets, blocks = sample
    coverage = _coverage_elsewhere(said, targets, blocks)
    bound = replace(fit_bound(said, targets), test_coverage=coverage)
    description = replace(model.description, bound=bound)
    save_model(folder.resolve(), description, model.network, model.code_folder)
    return Recalibration(str(folder), bound.pixels, coverage)
