"""What a shift costs: how badly sampled DSM pixels then agree with the truth."""

import math

import numpy as np

from delemera.geodata.align.patches import Patch

FEWEST_SAMPLES = 200
_CLIP_METRES = 2.0
_SPLINE_BLUR = 0.5  # pixels
# Neighbouring errors are alike, so significance is judged over groups of ground, not pixels.
_GROUPS, _GROUP_METRES = 64, 12.0
_RIVAL_STANDARD_ERRORS = 2.5


def gaussian(values: np.ndarray, sigma: tuple[float, float]) -> np.ndarray:
    """scipy's `gaussian_filter` with `truncate=3`, whose import would double a scene's time."""
    for width in sigma:
        radius = int(3 * width + 0.5)
        weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2)
        weights = (weights / weights.sum()).astype(np.float32)
        padded, rows = np.pad(values, ((radius, radius), (0, 0)), "symmetric"), len(values)
        blurred = weights[0] * padded[:rows]
        for offset in range(1, len(weights)):
            blurred += weights[offset] * padded[offset : offset + rows]
        values = blurred.T
    return values


def _smooth(values: np.ndarray, sigma: tuple[float, float]) -> np.ndarray:
    """A Gaussian blur that keeps voids void and out of their neighbours."""
    known = np.isfinite(values)
    weight = gaussian(known.astype(np.float32), sigma)
    total = gaussian(np.where(known, values, 0), sigma)
    return np.where(known, total / np.maximum(weight, 1e-6), np.nan).astype(np.float32)


def common_offset(differences: np.ndarray) -> float:
    """The median of the densest half. One-sided blunders and trees would pull a plain median."""
    ranked = np.sort(differences[:: max(1, len(differences) // 2000)])
    half = len(ranked) // 2
    start = int(np.argmin(ranked[half:] - ranked[: len(ranked) - half]))
    return float(ranked[start + half // 2])


def _spline_taps(position: float) -> list[tuple[int, float]]:
    """A quadratic B-spline, which blurs equally at every fraction of a pixel.

    Linear interpolation blurs most half-way, and that pulls the minimum to whole pixels.
    """
    fraction = position - round(position)
    return [
        (-1, (0.5 - fraction) ** 2 / 2),
        (0, 0.75 - fraction**2),
        (1, (0.5 + fraction) ** 2 / 2),
    ]


class Samples:
    """DSM pixels, and the truth around them, blurred by `blur` metres.

    With `alike` the DSM is blurred as much, so that a sharp wall can match exactly.
    """

    def __init__(self, patches: list[Patch], count: int, blur: float, alike: bool = False) -> None:
        self._pixel = patches[0].pixel
        sigma = (blur / self._pixel[1], blur / self._pixel[0])
        self.truth = np.stack([_smooth(patch.truth, sigma) for patch in patches])
        as_seen = (math.hypot(sigma[0], _SPLINE_BLUR), math.hypot(sigma[1], _SPLINE_BLUR))
        dsm = np.stack([_smooth(patch.dsm, as_seen) if alike else patch.dsm for patch in patches])
        index = np.flatnonzero(np.stack([patch.shared for patch in patches]))
        if len(index) > count:
            # Each pixel has its own lot, so a slightly different overlap draws the same pixels.
            lots = np.random.default_rng(0).random(dsm.size, np.float32)[index]
            index = index[lots < count / len(index)]
        self._heights = dsm.reshape(-1)[index]
        patch, row, column = np.unravel_index(index, dsm.shape)
        pad_x, pad_y = patches[0].padding
        self._index = np.ravel_multi_index((patch, row + pad_y, column + pad_x), self.truth.shape)
        side = max(4, min(round(_GROUP_METRES / max(self._pixel)), min(dsm.shape[1:]) // 6))
        tile = (patch * 4096 + row // side) * 4096 + column // side
        self._group = np.unique(tile, return_inverse=True)[1] % _GROUPS

    def lookup(
        self, field: np.ndarray, dx: float, dy: float, interpolate: bool = True
    ) -> np.ndarray:
        """A field on the truth's grid at each sample, if the DSM lies dx m east and dy m north."""
        column, row = -dx / self._pixel[0], dy / self._pixel[1]
        flat, stride = field.reshape(-1), field.shape[2]
        centre = self._index + (round(row) * stride + round(column))
        if not interpolate:
            return flat.take(centre)
        values, corner = np.zeros(len(centre), np.float32), centre - (stride + 1)
        for down, row_weight in _spline_taps(row):
            for across, column_weight in _spline_taps(column):
                weight = np.float32(row_weight * column_weight)
                values += weight * flat[(down + 1) * stride + across + 1 :].take(corner)
        return values

    def differences(self, dx: float, dy: float, interpolate: bool = True) -> np.ndarray:
        differences: np.ndarray = self._heights - self.lookup(self.truth, dx, dy, interpolate)
        return differences

    def costs(self, dx: float, dy: float) -> np.ndarray:
        """Each sample's clipped distance from the common offset; NaN where the truth is void."""
        differences = self.differences(dx, dy)
        if (known := _enough_known(differences)) is None:
            return np.full(len(differences), _CLIP_METRES, np.float32)
        return _clipped(differences, common_offset(known))

    def mean_cost(self, dx: float, dy: float, interpolate: bool = True) -> float:
        if (known := _enough_known(self.differences(dx, dy, interpolate))) is None:
            return _CLIP_METRES
        return float(_clipped(known, common_offset(known)).sum()) / len(known)

    def is_clearly_worse(self, costs: np.ndarray, best: np.ndarray) -> bool:
        excess = costs - best
        known = np.isfinite(excess)
        sums = np.bincount(self._group[known], excess[known])
        counts = np.bincount(self._group[known])
        if np.count_nonzero(counts) < 4:
            return False
        mean = sums.sum() / counts.sum()
        error = np.sqrt(np.square(sums - mean * counts).sum()) / counts.sum()
        return bool(mean > _RIVAL_STANDARD_ERRORS * error + 1e-3)


def _enough_known(differences: np.ndarray) -> np.ndarray | None:
    is_known = np.isfinite(differences)
    known = differences if is_known.all() else differences[is_known]
    return known if len(known) >= max(FEWEST_SAMPLES // 2, 0.3 * len(differences)) else None


def _clipped(differences: np.ndarray, dz: float) -> np.ndarray:
    costs: np.ndarray = np.minimum(np.abs(differences - np.float32(dz)), _CLIP_METRES)
    return costs
