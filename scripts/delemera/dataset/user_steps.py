"""The user's own steps: run on copies, checked, and with a class's fitted state kept as data."""

import base64
import inspect
import io
import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from delemera.core.user_code import Code, Loaded
from delemera.dataset.bands import Bands
from delemera.dataset.fitted import FittedStep

_RETURN_BANDS = "Return a dict with every band that it was given, each of the same shape."


def _encoded(value: object) -> object:
    """JSON that gives back the same type. Raises TypeError for what is not plain data."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        np.save(saved := io.BytesIO(), value, allow_pickle=False)
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {kind: base64.b64encode(saved.getvalue()).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, dict):
        return {"dict": [[_encoded(key), _encoded(item)] for key, item in value.items()]}
    if type(value) in (list, tuple) and isinstance(value, list | tuple):
        return {type(value).__name__: [_encoded(item) for item in value]}
    raise TypeError(type(value).__name__)


def _decoded(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("array", "scalar"):
        array = np.load(io.BytesIO(base64.b64decode(content)), allow_pickle=False)
        return array if kind == "array" else array[()]
    if kind == "float":
        return float(content)
    if kind == "dict":
        return {_decoded(key): _decoded(item) for key, item in content}
    return (tuple if kind == "tuple" else list)(map(_decoded, content))


def _copied(bands: Bands) -> Bands:
    """So a step that works in place harms nothing."""
    return {name: values.astype(np.float32) for name, values in bands.items()}


def fit_step(code: Code, folder: Path, chips: list[Bands]) -> FittedStep:
    """`chips` are training ground, as the steps before this one leave it."""
    loaded = Loaded(code, folder)
    if not inspect.isclass(loaded.object) or not hasattr(loaded.object, "fit"):
        return FittedStep(code)
    with loaded.blamed():
        instance: Any = loaded.object(**code.arguments)
        unfitted = dict(vars(instance))
        instance.fit([_copied(bands) for bands in chips])
    state = {}
    for name, value in vars(instance).items():
        try:
            state[name] = _encoded(value)
        except TypeError as kind:
            # A function that `__init__` chose is chosen again. An object might come back unfitted.
            if unfitted.get(name) is not value or not inspect.isroutine(value):
                raise loaded.error(
                    f"`self.{name}` holds a {kind}, which cannot be saved as data",
                    "Keep only numbers, text, arrays, lists and dicts on `self`, and make other "
                    "objects from them when the step is called.",
                ) from None
    return FittedStep(code, state)


class UserStep:
    def __init__(self, fitted: FittedStep, folder: Path) -> None:
        self._loaded = loaded = Loaded(fitted.code, folder)
        self._function = partial(loaded.object, **fitted.code.arguments)
        if inspect.isclass(loaded.object):
            with loaded.blamed():
                instance = self._function()
                vars(instance).update({k: _decoded(v) for k, v in fitted.state.items()})
            if not callable(instance):
                raise loaded.error("the class cannot be called", "Add `__call__(self, bands)`.")
            self._function = instance
        self._names: set[str] | None = None

    def __call__(self, bands: Bands) -> Bands:
        with self._loaded.blamed():
            result = self._function(_copied(bands))
        if not isinstance(result, Mapping):
            what = "None" if result is None else f"a {type(result).__name__}"
            raise self._loaded.error(f"it returned {what}", _RETURN_BANDS)
        if lost := [name for name in bands if name not in result]:
            remedy = f"{_RETURN_BANDS} To train without a band, leave it out of `inputs`."
            raise self._loaded.error(f"it lost the band `{lost[0]}`", remedy)
        self._names = self._names or set(result)
        if odd := self._names ^ set(result):
            cause = f"it adds the band `{odd.pop()}` to only some chips"
            raise self._loaded.error(cause, "Return the same bands for every chip.")
        shape = next(iter(bands.values())).shape
        return {str(name): self._checked(name, values, shape) for name, values in result.items()}

    def _checked(self, name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
        with self._loaded.blamed(), np.errstate(over="ignore"):
            values: np.ndarray = np.ma.filled(np.ma.asarray(given, np.float32), np.nan)
        if values.shape != shape:
            cause = f"it made `{name}` of shape {values.shape} from {shape}"
            raise self._loaded.error(cause, _RETURN_BANDS)
        if np.isinf(values).any():
            remedy = "Look for a division by zero or a logarithm of it. A void is NaN."
            raise self._loaded.error(f"it put an infinity in `{name}`", remedy)
        return np.ascontiguousarray(values)
