"""delemera's public Python interface. Every other name in the package is internal."""

from importlib import import_module
from typing import Any

from delemera.core.platform import require_platform

# Loaded on first use, because thousands of short jobs import this package.
_HOMES = {
    "DelemeraError": "delemera.core.errors",
    "accuracy": "delemera.prediction.accuracy",
    "correct": "delemera.prediction.predict",
    "draw_figure": "delemera.reporting.figures",
    "evaluate": "delemera.prediction.evaluate",
    "fix": "delemera.mending.fix",
    "fuse": "delemera.prediction.fuse",
    "load_model": "delemera.model.folder",
    "network_inputs": "delemera.dataset.network_inputs",
    "open_chips": "delemera.dataset.store",
    "predict": "delemera.prediction.predict",
    "rate": "delemera.prediction.rate",
    "read_verdict": "delemera.workflow.api",
    "run": "delemera.workflow.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'delemera' has no attribute {name!r}")
    if name != "DelemeraError":
        require_platform()
    return getattr(import_module(_HOMES[name]), name)
