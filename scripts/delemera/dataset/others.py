"""The `others` input: what a DSM's companions say of each of its pixels."""

import numpy as np

from delemera.dataset.bands import Bands, Chip, Context
from delemera.dataset.derived import local_mean
from delemera.geodata.statistics import known_median

# The context's layers. Those of a subset of the companions begin with its name and a dot.
_LAYERS = ("median", "spread", "count", "agreeing")
# Beside the median. Each is one companion's height, and no blend of a roof and a street.
QUANTILES = {"lowest": 0.1, "low": 0.3, "high": 0.7, "highest": 0.9}
SUBSETS = ("few", "some")
_COMPANION = "companion."
_UNIT_METRES = 0.5

OTHERS_CHANNELS = tuple(
    f"others.{name}" for name in ("above", "distance", "nearby", "spread", "agreeing", "count")
)


def summary(heights: np.ndarray, companions: np.ndarray, agreement_metres: float = 1.0) -> Bands:
    """Summarise a DSM's registered companions (companion, y, x) by pixel. There may be none."""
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
        (np.abs(companions - heights) < agreement_metres).sum(axis=0),
    )
    named = dict(zip(_LAYERS, layers, strict=True))
    named |= {name: at(share * count) for name, share in QUANTILES.items()}
    return {name: values.astype(np.float32) for name, values in named.items()}


def subset_summaries(
    heights: np.ndarray, companions: np.ndarray, rng: np.random.Generator
) -> Bands:
    """Summarise two random subsets of the companions, to train with fewer: 1-3, and 4 or more."""
    present = companions[np.isfinite(companions).any(axis=(1, 2))]
    sizes = rng.integers(1, 4), rng.integers(4, max(len(present), 5))
    return {
        f"{subset}.{name}": values
        for subset, size in zip(SUBSETS, sizes, strict=True)
        for name, values in summary(heights, rng.permutation(present)[:size]).items()
    }


def companion_layers(companions: np.ndarray, count: int) -> Bands:
    """Name the `count` fullest companions as layers, for a `surface` model. Spares are void."""
    fullest = np.argsort(np.isnan(companions).sum(axis=(1, 2)), kind="stable")
    layers = np.full((count, *companions.shape[1:]), np.nan, np.float32)
    layers[: len(fullest)] = companions[fullest[:count]]
    return {f"{_COMPANION}{number:02}": layer for number, layer in enumerate(layers)}


def stack_of(heights: np.ndarray, context: Context) -> np.ndarray:
    """Stack a DSM's heights, and then those of its companions that have any, as (DSM, y, x)."""
    companions = [context[name] for name in sorted(context) if name.startswith(_COMPANION)]
    return np.stack([heights, *(layer for layer in companions if np.isfinite(layer).any())])


def others_median(chip: Chip) -> np.ndarray | None:
    """Give the companions' median in metres, NaN where there are none, or None if unread."""
    return chip.context.get("median")


def others_channels(heights: np.ndarray, context: Context, subset: str = "") -> list[np.ndarray]:
    """Derive the `OTHERS_CHANNELS`, in order. With no companion, each is 0 or void."""
    prefix = f"{subset}." if subset else ""
    median, spread, count, agreeing = (context[prefix + name] for name in _LAYERS)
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
