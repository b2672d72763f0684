"""A chain of preprocessing steps. `stretch` is the kind that looks harmless and is not."""

import numpy as np

Bands = dict[str, np.ndarray]


def fill_orthos(bands: Bands) -> Bands:
    """Give an ortho's voids its median grey."""
    for name in ("left", "right"):
        if name in bands and np.isfinite(bands[name]).any():
            bands[name] = np.nan_to_num(bands[name], nan=np.nanmedian(bands[name]))
    return bands


class ClipHeights:
    """Clip to percentiles of all training ground. `fit` runs once, and `self` is saved."""

    def __init__(self, low: float = 0.1, high: float = 99.9) -> None:
        self.percentiles = [low, high]

    def fit(self, chips: list[Bands]) -> None:
        self.limits = np.nanpercentile([bands["dsm"] for bands in chips], self.percentiles)

    def __call__(self, bands: Bands) -> Bands:
        return bands | {"dsm": bands["dsm"].clip(*self.limits)}


def stretch(bands: Bands, low: float, high: float) -> Bands:
    """Stretch each chip to 8 bits, as for a photograph. How high a roof is gets lost."""
    heights = bands["dsm"]
    bottom, top = np.nanpercentile(heights, [low, high])
    share = (heights - bottom) / max(top - bottom, 1e-6)
    return bands | {"dsm": (255 * share.clip(0, 1)).round()}
