"""The `others` input: what a DSM's companions say of each of its pixels."""

import numpy as np

from delemera.dataset.bands import Bands, Chip
from delemera.dataset.derived import local_mean
from delemera.geodata.statistics import known_median

# The context's layers. Those of a subset of the companions begin with its name and a dot.
MEDIAN = "median"
_SPREAD = "spread"
COUNT = "count"
_AGREEING = "agreeing"
_LAYERS = (MEDIAN, _SPREAD, COUNT, _AGREEING)
# Beside the median. Each is one companion's height, and no blend of a roof and a street.
QUANTILES = {"lowest": 0.1, "low": 0.3, "high": 0.7, "highest": 0.9}
SUBSETS = ("few", "some")
_COMPANION = "companion."
_FEW = 3
_AGREEMENT_METRES = 1.0
_UNIT_METRES = 0.5

OTHERS_CHANNELS = tuple(
    f"others.{name}" for name in ("above", "distance", "nearby", "spread", "agreeing", "count")
)


def layer_of(name: str, subset: str) -> str:
    return f"{subset}.{name}" if subset else name


def summary(heights: np.ndarray, companions: np.ndarray) -> Bands:
    """From the DSM (y, x) and its registered companions (companion, y, x), of which may be none."""
    if not len(companions):
        companions = np.full((1, *heights.shape), np.nan, np.float32)
    ranked = np.sort(companions, axis=0)
    count = np.isfinite(companions).sum(axis=0)

    def at(ranks: np.ndarray) -> np.ndarray:
        return np.asarray(np.take_along_axis(ranked, ranks.astype(int)[None], 0)[0])

    median = (at((count - 1) // 2) + at(count // 2)) / 2
    layers = (
        median,
        known_median(np.abs(companions - median)),
        count,
        (np.abs(companions - heights) < _AGREEMENT_METRES).sum(axis=0),
    )
    named = dict(zip(_LAYERS, layers, strict=True))
    named |= {name: at(share * count) for name, share in QUANTILES.items()}
    return {name: values.astype(np.float32) for name, values in named.items()}


def subset_summaries(
    heights: np.ndarray, companions: np.ndarray, rng: np.random.Generator
) -> Bands:
    """Of one to three random companions, and of some more. Training learns to do with either."""
    present = companions[np.isfinite(companions).any(axis=(1, 2))]
    sizes = rng.integers(1, _FEW + 1), rng.integers(_FEW + 1, max(len(present), _FEW + 2))
    return {
        layer_of(name, subset): values
        for subset, size in zip(SUBSETS, sizes, strict=True)
        for name, values in summary(heights, rng.permutation(present)[:size]).items()
    }


def companion_layers(companions: np.ndarray, count: int) -> Bands:
    """The `count` fullest companions themselves, which a `surface` model reads. Spares are void."""
    fullest = np.argsort(np.isnan(companions).sum(axis=(1, 2)), kind="stable")
    layers = np.full((count, *companions.shape[1:]), np.nan, np.float32)
    layers[: len(fullest)] = companions[fullest[:count]]
    return {f"{_COMPANION}{number:02}": layer for number, layer in enumerate(layers)}


def stack_of(heights: np.ndarray, context: Bands) -> np.ndarray:
    """(DSM, y, x): a DSM's heights, and then those of its companions that have any."""
    companions = [context[name] for name in sorted(context) if name.startswith(_COMPANION)]
    return np.stack([heights, *(layer for layer in companions if np.isfinite(layer).any())])


def others_median(chip: Chip) -> np.ndarray | None:
    """The median of the chip's companions in metres, at its level, and NaN where it has none.

    None if the chip was read without them.
    """
    return chip.context.get(MEDIAN)


def others_channels(heights: np.ndarray, context: Bands, subset: str = "") -> list[np.ndarray]:
    """In the order of `OTHERS_CHANNELS`. With no companion, each is 0 or void."""
    median, spread, count, agreeing = (context[layer_of(name, subset)] for name in _LAYERS)
    above = (heights - median) / _UNIT_METRES
    distance = np.log1p(np.abs(above))
    return [
        np.arcsinh(above) / 2,
        distance - 1,
        local_mean(distance - 1, 5),
        np.log1p(spread / _UNIT_METRES),
        np.where(np.isfinite(heights), 2 * (2 * agreeing - count) / (count + 1), 0),
        2 * count / (count + 3),
    ]
