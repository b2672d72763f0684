"""A chip as the network sees it. The fitted record is stored with the model."""

import numpy as np

from delemera.core.files import Record
from delemera.dataset.derived import height_channels, pair_channels

Bands = dict[str, np.ndarray]
_UNIFORM_DEVIATION = 12**-0.5


def masked(chip: Bands, band: str, variant: Record) -> np.ndarray:
    return np.where(chip["water"], np.nan, chip[band]) if variant["mask_water"] else chip[band]


def centred(heights: np.ndarray) -> np.ndarray:
    known = heights[np.isfinite(heights)]
    return heights - np.median(known) if known.size else heights


def clahe(heights: np.ndarray, clip_limit: float, tiles: int) -> np.ndarray:
    """OpenCV's CLAHE on the chip stretched to 8 bits, from 0 to 1. Voids stay NaN."""
    import cv2

    known = np.isfinite(heights)
    if not known.any():
        return heights
    filled = np.where(known, heights, np.median(heights[known]))
    stretched = (filled - filled.min()) / max(np.ptp(filled), 1e-6)
    grey = cv2.createCLAHE(clip_limit, (tiles, tiles)).apply((stretched * 255).round().astype("u1"))
    return np.where(known, grey / np.float32(255), np.nan)


def normalized_heights(chip: Bands, fitted: Record) -> np.ndarray:
    heights = masked(chip, "dsm", fitted)
    if fitted["normalize"] == "clahe":
        return (clahe(heights, **fitted["clahe"]) - 0.5) / _UNIFORM_DEVIATION
    if fitted["normalize"] == "centred":
        return centred(heights) / fitted["centred_scale"]
    return _standardized(heights, fitted["moments"]["dsm"])


def _standardized(values: np.ndarray, moments: Record) -> np.ndarray:
    standardized: np.ndarray = (values - moments["mean"]) / moments["deviation"]
    return standardized


def network_inputs(chip: Bands, fitted: Record) -> np.ndarray:
    """(channel, y, x) float32, in the order of `fitted["channels"]`, with 0 in voids."""
    heights = normalized_heights(chip, fitted)
    bands = {"dsm": heights, "valid": np.isfinite(heights)}
    for side in {"left", "right"} & set(fitted["channels"]):
        bands[side] = _standardized(masked(chip, side, fitted), fitted["moments"][side])
    if fitted["derived_inputs"]:
        bands |= height_channels(heights, fitted["roughness"])
        if "left" in bands and "right" in bands:
            bands |= pair_channels(bands["left"], bands["right"])
    channels = np.stack([bands[name] for name in fitted["channels"]], dtype=np.float32)
    return np.nan_to_num(channels, copy=False)


def _steepness(values: np.ndarray, axis: int) -> np.ndarray:
    """The mean size of the steps to both neighbours, or to the one that is known."""
    steps = np.abs(np.diff(values, axis=axis, prepend=np.nan, append=np.nan))
    before, after = np.delete(steps, -1, axis), np.delete(steps, 0, axis)
    steepness: np.ndarray = (np.fmin(before, after) + np.fmax(before, after)) / 2
    return steepness


def target(chip: Bands, variant: Record) -> np.ndarray:
    """What the network is asked to predict, (y, x) float32, with NaN where it is unknown."""
    error = masked(chip, "error", variant)
    if variant["target"] == "gradient":
        # The difference of two surfaces' gradients is the gradient of their difference.
        values = np.hypot(_steepness(error, 0), _steepness(error, 1)) / chip["pixel_size"]
    elif variant["target"] == "class":
        values = np.where(np.isfinite(error), np.abs(error) > variant["threshold"], np.nan)
    else:
        values = np.abs(error)
    return np.asarray(values, np.float32)
