"""The normalize stage: fit a variant on the training split alone.

It writes numbers, not chips, so that a variant costs no disk. Training applies them as it reads.
"""

import math
from collections import defaultdict

import numpy as np

from delemera.core.errors import DelemeraError
from delemera.core.files import Record, write_record
from delemera.core.layout import Layout
from delemera.dataset.derived import HEIGHT_CHANNELS, PAIR_CHANNELS, roughness
from delemera.dataset.preprocessing import centred, masked, normalized_heights, target
from delemera.dataset.store import StoreReader

_MOST_SAMPLES = 4_000_000
_LOOKUP_STEP_METRES, _LOOKUP_FEWEST_PIXELS = 2.0, 20


class Moments:
    def __init__(self) -> None:
        self._count, self._sum, self._squares = 0, 0.0, 0.0
        self._low, self._high = math.inf, -math.inf

    def add(self, values: np.ndarray) -> None:
        known = values[np.isfinite(values)].astype(np.float64)
        self._count += known.size
        self._sum += float(known.sum())
        self._squares += float(np.square(known).sum())
        self._low, self._high = known.min(initial=self._low), known.max(initial=self._high)

    def record(self) -> Record:
        if not self._count:
            return {"mean": 0.0, "deviation": 1.0, "range": None}
        mean = self._sum / self._count
        deviation = math.sqrt(max(self._squares / self._count - mean**2, 0))
        return {
            "mean": mean,
            "deviation": deviation if self._high > self._low and deviation else 1.0,
            "range": [float(self._low), float(self._high)],
        }


def fit_baselines(heights: np.ndarray, targets: np.ndarray, is_class: bool) -> Record:
    """The best constant, and the best constant for each 2 m of DSM height."""
    best = np.mean if is_class else np.median
    steps = np.floor(heights / _LOOKUP_STEP_METRES).astype(np.int64)
    order = np.argsort(steps, kind="stable")
    found, starts = np.unique(steps[order], return_index=True)
    groups = zip(found.tolist(), np.split(targets[order], starts[1:]), strict=True)
    table = {
        step: float(best(group)) for step, group in groups if len(group) >= _LOOKUP_FEWEST_PIXELS
    }
    lookup = {"step": _LOOKUP_STEP_METRES, "bins": list(table), "values": list(table.values())}
    return {"constant": float(best(targets)), "height_lookup": lookup}


def _typical_roughness(store: StoreReader, fitted: Record) -> float:
    """A second pass, over a sample, because it needs the normalised heights."""
    samples = []
    for chip in store.chips(store.sample("train", 1 + _MOST_SAMPLES // store.size**2)):
        heights = normalized_heights(chip, fitted)
        samples.append(roughness(heights)[np.isfinite(heights)])
    rough = np.concatenate(samples)
    return float(np.median(rough[rough > 1e-5])) if (rough > 1e-5).any() else 1.0


def fit_variant(layout: Layout, variant: Record) -> Record:
    store, rng = StoreReader(layout.chips()), np.random.default_rng(0)
    training = store.indices("train")
    moments: dict[str, Moments] = defaultdict(Moments)
    samples, wet, pixel_sizes = [], 0, set()
    share = _MOST_SAMPLES / (len(training) * store.size**2)
    for chip in store.chips(training):
        for band in ("dsm", *store.orthos):
            moments[band].add(masked(chip, band, variant)[chip["counted"]])
        moments["centred"].add(centred(masked(chip, "dsm", variant))[chip["counted"]])
        values = target(chip, variant)
        kept = np.isfinite(values) & chip["counted"] & (rng.random(values.shape) < share)
        samples.append(np.stack([chip["dsm"][kept], values[kept]]))
        wet += int(chip["water"].sum())
        pixel_sizes.add(float(chip["pixel_size"]))
    heights, targets = np.concatenate(samples, axis=1)
    if not len(targets):
        raise DelemeraError(
            f"Variant `{variant['name']}` has no training pixel with a known target. Check the "
            "`water` masks (water is nonzero), or turn `mask_water` off."
        )
    has_holes = store.attributes["min_valid"] < 1 or variant["mask_water"]
    derived = [*HEIGHT_CHANNELS, *PAIR_CHANNELS * (len(store.orthos) == 2)]
    fitted = {
        **variant,
        "channels": [
            "dsm",
            *store.orthos,
            *["valid"] * has_holes,
            *derived * variant["derived_inputs"],
        ],
        "window": store.size,
        "pixel_size_range": [min(pixel_sizes), max(pixel_sizes)],
        "centred_scale": moments.pop("centred").record()["deviation"],
        "moments": {band: band_moments.record() for band, band_moments in moments.items()},
        "baselines": fit_baselines(heights, targets, variant["target"] == "class"),
        "largest_target": float(targets.max()),
        "water_pixels": wet,
        "chips_digest": store.attributes["digest"],
    }
    fitted["roughness"] = _typical_roughness(store, fitted) if variant["derived_inputs"] else None
    write_record(layout.normalization(variant["name"]), fitted)
    return fitted
