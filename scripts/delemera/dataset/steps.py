"""A step turns one chip's bands into others: the built-in normalisations, and the user's own."""

import base64
import inspect
import io
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from delemera.config.variants import ClaheSettings
from delemera.core.user_code import Code, LoadedCode, following_data
from delemera.dataset.bands import HEIGHTS, ORTHOS, Bands, Context, Moments, deviation_of, level_of
from delemera.dataset.fitted import FittedStep, FittedVariant

# It leaves its argument as it was.
Step = Callable[[Bands], Bands]
_UNIFORM_DEVIATION = 12**-0.5


def centred(heights: np.ndarray) -> np.ndarray:
    """Subtract the median of the known heights."""
    known = heights[np.isfinite(heights)]
    return heights - np.median(known) if known.size else heights


def equalized(heights: np.ndarray, settings: ClaheSettings) -> np.ndarray:
    """Run OpenCV's CLAHE on the chip stretched to 8 bits, and standardise it. Voids stay NaN."""
    import cv2

    known = np.isfinite(heights)
    if not known.any():
        return heights
    filled = np.where(known, heights, np.median(heights[known]))
    stretched = (filled - filled.min()) / max(np.ptp(filled), 1e-6)
    equalizer = cv2.createCLAHE(settings.clip_limit, (settings.tiles, settings.tiles))
    grey = equalizer.apply((stretched * 255).round().astype("u1"))
    return (np.where(known, grey / np.float32(255), np.nan) - 0.5) / _UNIFORM_DEVIATION


@dataclass(frozen=True)
class Standardize:
    """One mean and one deviation for each of these bands, in every chip."""

    moments: dict[str, Moments]

    def __call__(self, bands: Bands) -> Bands:
        """Standardise those of the bands that have moments, and pass the others on."""
        scaled = {
            name: (bands[name] - moments.mean) / moments.deviation
            for name, moments in self.moments.items()
            if name in bands
        }
        return bands | scaled


def _mapping(read: np.ndarray, stepped: np.ndarray) -> tuple[float, float]:
    """Estimate from its quartiles the gain and offset by which the user's steps moved a band."""
    known = np.isfinite(read + stepped)
    if stepped is read or not known.any():
        return 1.0, 0.0
    before = read[known]
    after = stepped[known]
    if np.mean(before == after) > 0.5:
        return 1.0, 0.0
    (low, middle, high), moved = np.quantile([before, after], [0.25, 0.5, 0.75], axis=1).T
    gain = (moved[2] - moved[0]) / (high - low) if high > low and moved[2] > moved[0] else 1.0
    if (before - before.mean()) @ (after - after.mean()) < 0:
        gain = -gain
    return float(gain), float(moved[1] - gain * middle)


def localised(read: Bands, stepped: Bands, context: Context) -> Bands:
    """Take heights above their surroundings, and standardise orthos by their own scene.

    The context is of the bands as they were read, so it follows any step that moves or scales one.
    """
    bands = dict(stepped)
    for name in (name for name in (HEIGHTS, *ORTHOS) if name in read):
        gain, offset = _mapping(read[name], stepped[name])
        bands[name] = stepped[name] - (gain * context[level_of(name)] + offset)
        if name != HEIGHTS:
            bands[name] /= abs(gain) * context[deviation_of(name)]
    return bands


_FOR_HEIGHTS: dict[str, Callable[[np.ndarray, FittedVariant, Moments], np.ndarray]] = {
    "global": lambda heights, fitted, moments: (heights - moments.mean) / moments.deviation,
    "centred": lambda heights, fitted, moments: centred(heights) / fitted.centred_scale,
    "local": lambda heights, fitted, moments: heights / (fitted.local_scale or 1),
    "clahe": lambda heights, fitted, moments: equalized(heights, fitted.clahe or ClaheSettings()),
}


def _normalize_heights(fitted: FittedVariant, moments: Moments, bands: Bands) -> Bands:
    return bands | {HEIGHTS: _FOR_HEIGHTS[fitted.normalize](bands[HEIGHTS], fitted, moments)}


def normalization_steps(fitted: FittedVariant) -> list[Step]:
    """List the steps that normalise a variant's bands.

    All bands but the DSM are standardised alike in every variant, so variants differ in one thing.
    For `local` these follow `localised`, which has already standardised the orthos.
    """
    if fitted.normalize == "none":
        return []
    moments = fitted.stepped or fitted.moments
    apart = (HEIGHTS, *ORTHOS) if fitted.normalize == "local" else (HEIGHTS,)
    steps: list[Step] = [Standardize({n: m for n, m in moments.items() if n not in apart})]
    if HEIGHTS in fitted.bands:
        steps.append(partial(_normalize_heights, fitted, moments[HEIGHTS]))
    return steps


_RETURN_BANDS = "Return a dict with every band that it was given, each of the same shape."


def _encoded(value: object) -> object:
    """Encode a value as JSON that gives back its type. Raise TypeError if it is not plain data."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        saved = io.BytesIO()
        np.save(saved, value, allow_pickle=False)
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
    """Copy the bands, so that a step that works in place harms nothing."""
    return {name: values.astype(np.float32) for name, values in bands.items()}


def _fit_step(code: Code, folder: Path, chips: list[Bands]) -> FittedStep:
    """Fit a step on training chips, as the steps before it leave them, if it has a `fit`."""
    loaded = LoadedCode(code, folder)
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
    """A user's step, loaded from its copy and checked at each call."""

    def __init__(self, fitted: FittedStep, folder: Path) -> None:
        self._loaded = loaded = LoadedCode(fitted.code, folder)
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
        """Run the step on a copy of the bands, and refuse a result that could not be trained on."""
        with self._loaded.blamed():
            result = self._function(_copied(bands))
        if not isinstance(result, Mapping):
            what = "None" if result is None else f"a {type(result).__name__}"
            raise self._loaded.error(f"it returned {what}", _RETURN_BANDS)
        lost = [name for name in bands if name not in result]
        if lost:
            remedy = f"{_RETURN_BANDS} To train without a band, leave it out of `inputs`."
            raise self._loaded.error(f"it lost the band `{lost[0]}`", remedy)
        self._names = self._names or set(result)
        odd = self._names ^ set(result)
        if odd:
            cause = f"it adds the band `{odd.pop()}` to only some chips"
            raise self._loaded.error(cause, "Return the same bands for every chip.")
        shape = next(iter(bands.values())).shape
        return {str(name): self._checked(name, values, shape) for name, values in result.items()}

    def require_repeatable(self, bands: Bands) -> None:
        """Refuse a step that gives two answers for one chip."""
        first = self(bands)
        second = self(bands)
        for name in first:
            if not np.array_equal(first[name], second[name], equal_nan=True):
                raise self._loaded.error(
                    f"it is random: two calls on one chip give another `{name}`",
                    "A step also runs in scoring and prediction, so it must give one answer.",
                )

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


def fit_steps(
    codes: list[Code], folder: Path, chips: list[Bands]
) -> tuple[list[FittedStep], list[Bands]]:
    """Fit the user's steps in order, and give them and the chips as they leave them.

    A step must depend on nothing but its copy.
    """
    fitted = []
    with following_data():
        for code in codes:
            fitted.append(_fit_step(code, folder, chips))
            step = UserStep(fitted[-1], folder)
            step.require_repeatable(chips[0])
            chips = list(map(step, chips))
    return fitted, chips
