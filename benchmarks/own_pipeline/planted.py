"""The user's file in these benchmarks: steps that may do harm, steps that cannot, and a network."""

import cv2
import numpy as np
from scipy import ndimage

Bands = dict[str, np.ndarray]


def _to_bytes(values: np.ndarray, tail: float) -> np.ndarray:
    low, high = np.nanpercentile(values, [tail, 100 - tail])
    return (255 * ((values - low) / max(high - low, 1e-6)).clip(0, 1)).round()


def _blurred(values: np.ndarray, pixels: float) -> np.ndarray:
    known = np.isfinite(values)
    sums = ndimage.gaussian_filter(np.where(known, values, 0), pixels)
    weights = ndimage.gaussian_filter(known.astype(np.float32), pixels)
    return np.where(known, sums / weights.clip(1e-6), np.nan)


def clahe(bands: Bands) -> Bands:
    heights = _to_bytes(bands["dsm"], 0)
    even = cv2.createCLAHE(2.0, (8, 8)).apply(np.nan_to_num(heights).astype(np.uint8))
    return bands | {"dsm": np.where(np.isfinite(heights), even, np.nan)}


def stretch(bands: Bands) -> Bands:
    return bands | {"dsm": _to_bytes(bands["dsm"], 2)}


def smooth(bands: Bands) -> Bands:
    return {name: _blurred(values, 8) for name, values in bands.items()}


class Quantize:
    """To four levels over the range of training ground."""

    def fit(self, chips: list[Bands]) -> None:
        self.step = float(np.ptp(np.nanpercentile([chip["dsm"] for chip in chips], [0, 100]))) / 3

    def __call__(self, bands: Bands) -> Bands:
        return bands | {"dsm": (bands["dsm"] / self.step).round() * self.step}


def shift(bands: Bands) -> Bands:
    return bands | {"dsm": np.roll(bands["dsm"], (12, 12), axis=(0, 1))}


def to_feet(bands: Bands) -> Bands:
    return bands | {"dsm": bands["dsm"] / 0.3048}


def to_geoid(bands: Bands) -> Bands:
    return bands | {"dsm": bands["dsm"] - 16.2}


def half_precision(bands: Bands) -> Bands:
    return {name: values.astype(np.float16) for name, values in bands.items()}


def gamma(bands: Bands) -> Bands:
    return bands | {side: bands[side].clip(0) ** 0.8 for side in ("left", "right")}


def fill_orthos(bands: Bands) -> Bands:
    return bands | {side: np.nan_to_num(bands[side]) for side in ("left", "right")}


class ClipOrthos:
    def fit(self, chips: list[Bands]) -> None:
        self.top = float(np.nanpercentile([chip["left"] for chip in chips], 99.9))

    def __call__(self, bands: Bands) -> Bands:
        return bands | {side: bands[side].clip(max=self.top) for side in ("left", "right")}
