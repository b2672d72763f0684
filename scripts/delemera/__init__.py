"""delemera's public Python interface. Every other name in the package is internal."""

from importlib import import_module
from typing import Any

# Loaded on first use, because thousands of short jobs import this package.
_HOMES = {
    "DelemeraError": "delemera.core.errors",
    "evaluate": "delemera.prediction.evaluation.api",
    "fix": "delemera.mending.api",
    "fuse": "delemera.prediction.fusion.api",
    "load_model": "delemera.model.folder",
    "open_chips": "delemera.dataset.store",
    "predict": "delemera.prediction.api",
    "rate": "delemera.prediction.ratings",
}
__all__ = [
    "DelemeraError",
    "evaluate",
    "fix",
    "fuse",
    "load_model",
    "open_chips",
    "predict",
    "rate",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'delemera' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
