"""A scene's pose, coarse to fine, and whether its labels can be trusted."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.config.geodata import FARTHEST_SHIFT
from delemera.geodata.align.fit import (
    DX,
    DY,
    FEWEST_SAMPLES,
    ROTATION,
    SCALE,
    WRONG_UNIT_SCALE,
    Fit,
    Patches,
    Samples,
    estimate_height_scale,
    heed_open_slopes,
    refine,
    rough_fit,
)
from delemera.geodata.align.pose import MetricGrid, Pose
from delemera.geodata.align.resample import Resampler, read_means
from delemera.geodata.align.shift import SEARCH_CELL_METRES, Peak, find_peak
from delemera.geodata.crs.datums import offsets_in
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.masks import Mask, marks_land
from delemera.geodata.raster.grid import Grid, apply, widened
from delemera.geodata.raster.warp import layer_of
from delemera.geodata.statistics import mean_deviation

_LEAST_MARGIN = 10
_MOST_MARGIN = 160
_COARSE_SAMPLES = 16_000
_CLIP_METRES = 2.0
# Coarse cells favour a shift that lays the two rasters' blocks on each other, by up to this share
# of a wrong shift's cost.
_ALIASING = 0.05
# A doubt spoils the labels if it changes them by more than both of these.
_HARMLESS_METRES = 0.25
_HARMLESS_SHARE = 0.25


class PatchReader:
    """Reads patches of a DSM and its truth, outside `masks`. `knots` are the datum's offsets."""

    def __init__(
        self, surface: DatasetReader, truth: Resampler, masks: list[Mask], knots: np.ndarray | None
    ) -> None:
        self._surface = layer_of(surface)
        self._truth = truth
        self._masks = masks
        self.knots = knots
        self.grid = self._surface.grid
        self.pixel = pixel_metres(self.grid)
        self.truth_cell = max(truth.cell)
        self.frame = MetricGrid(self.grid, self.grid.centre)
        # The overview has about 256 cells a side, each of at least 8 pixels.
        self._step = min(max(8, max(self.grid.shape) // 256), *self.grid.shape)
        self._overview = self.grid.coarser(self._step)
        means = read_means(self._surface, self._overview.whole, self._step)
        self._is_shared = self._has_dsm = np.isfinite(means)
        self._worth = self._has_dsm.astype(np.float32)

    def _read_truth(self, part: Grid, pose: Pose, factor: int, masked: float) -> np.ndarray:
        ground = self.frame.ground(part, pose)
        metres = factor * min(self.pixel)
        truth = self._truth.averaged(ground, metres)
        for mask in self._masks:
            truth[mask.share(ground, metres) > masked] = np.nan
        return truth

    def is_land(self, water: Mask, pose: Pose) -> bool:
        """Tell whether a water mask marks the land instead, by the truth under it."""
        ground = self.frame.ground(self._overview, pose)
        cell = self._step * min(self.pixel)
        return marks_land(self._truth.averaged(ground, cell), water.share(ground, cell), cell)

    def look_at(self, pose: Pose) -> None:
        """Favour ground that has both heights at this pose, and most of all ground with relief."""
        truth = self._read_truth(self._overview, pose, self._step, masked=0.5)
        self._is_shared = self._has_dsm & np.isfinite(truth)
        relief = np.zeros_like(truth)
        relief[1:-1, 1:-1] = np.abs(np.diff(truth, 2, 0))[:, 1:-1] + np.abs(np.diff(truth, 2))[1:-1]
        worth = 0.05 + np.nan_to_num(relief).clip(0, 1)
        self._worth = self._has_dsm * np.where(self._is_shared, worth, 1e-4)

    def centre_on_shared_ground(self) -> None:
        """Centre the frame on the ground with truth, since a turned DSM's shift varies by place."""
        rows, columns = np.nonzero(self._is_shared)
        if len(rows):
            column, row = ((axis.min() + axis.max() + 1) / 2 for axis in (columns, rows))
            height, width = self._is_shared.shape
            if max(abs(column / width - 0.5), abs(row / height - 0.5)) > 0.15:
                centre = apply(self._overview.transform, float(column), float(row))
                self.frame = MetricGrid(self.grid, centre)

    def _windows(self, grid: Grid, side: int, most: int) -> list[Window]:
        """Choose about `most` equal windows, spread over the ground in proportion to its worth.

        If `most` would be over half of them, all are taken, so that no draw moves the answer.
        """
        across = math.ceil(grid.width / side)
        down = math.ceil(grid.height / side)
        width = math.ceil(grid.width / across)
        height = math.ceil(grid.height / down)
        rows, columns = np.indices(self._worth.shape) + 0.5
        row = (rows * grid.height / len(rows) // height).astype(int)
        column = (columns * grid.width / rows.shape[1] // width).astype(int)
        worth = np.bincount((row * across + column).ravel(), self._worth.ravel())
        chosen = np.flatnonzero(worth)
        if len(chosen) > 2 * most:
            # Golden-ratio steps, because even ones could pick a single column of windows.
            shares = (0.1 + np.arange(4 * most) * 0.618034) % 1
            drawn = np.searchsorted(np.cumsum(worth), shares * worth.sum())
            chosen = np.array(list(dict.fromkeys(drawn))[:most])
        corners = [divmod(int(index), across) for index in chosen] or [(0, 0)]
        return [Window(i * width, j * height, width, height) for j, i in sorted(corners)]

    def read(self, pose: Pose, factor: int, side: int, most: int, margin: int) -> Patches:
        """Read about `most` patches of `side` cells, each cell being `factor` DSM pixels wide."""
        grid = self.grid.coarser(factor)
        windows = self._windows(grid, side, most)
        dsm = []
        truth = []
        for window in windows:
            heights = read_means(self._surface, window, factor)
            dsm.append(heights - offsets_in(self.knots, grid, window))
            wide = grid.part(widened(window, margin))
            truth.append(self._read_truth(wide, pose, factor, masked=0.05))
        east, north = zip(*(self.frame.metres(grid.part(w)) for w in windows), strict=True)
        cell = factor * self.pixel[0], factor * self.pixel[1]
        stacks = np.stack(dsm), np.stack(truth), np.stack(east), np.stack(north)
        return Patches(*stacks, margin, cell, pose)


@dataclass(frozen=True)
class Estimate:
    """`doubt` says why the shift is undetermined. Then `fit`, if any, is that of no shift.

    `label_doubt` is the mean change in the labels, in metres, between poses that fit alike.
    `far` is a pose beyond the reach that fits clearly.
    """

    fit: Fit | None
    trains: bool = True
    doubt: str = ""
    label_doubt: float | None = None
    far: Pose | None = None
    cost_ratio: float | None = None
    rough_scale: float | None = None


def _factor(reader: PatchReader, metres: float, fewest_cells: int = 64) -> int:
    """Count the pixels that make a cell of about `metres`, as far as the scene's size allows."""
    most = math.isqrt(reader.grid.width * reader.grid.height) // fewest_cells
    return max(1, min(round(metres / max(reader.pixel)), most, *reader.grid.shape))


def _coarse_factor(reader: PatchReader) -> int:
    return _factor(reader, max(SEARCH_CELL_METRES, reader.truth_cell))


def _coarse_samples(reader: PatchReader, pose: Pose) -> Samples:
    patches = reader.read(pose, _coarse_factor(reader), 48, 30, _LEAST_MARGIN)
    return Samples(patches, _COARSE_SAMPLES, reader.truth_cell)


def _search(reader: PatchReader, reach: float) -> tuple[Peak, Samples]:
    """Find the peak within reach, and samples to judge it by. Wide searches use wide cells."""
    factor = max(_coarse_factor(reader), _factor(reader, reach / _MOST_MARGIN))
    cell = factor * min(reader.pixel)
    margin = min(max(math.ceil(reach / cell) + 3, _LEAST_MARGIN), 4 * _MOST_MARGIN)
    side = max(48, 2 * margin)
    patches = reader.read(Pose(), factor, side, max(4, 70_000 // side**2), margin)
    peak = find_peak(patches, min(reach, (margin - 3) * cell))
    while factor > _coarse_factor(reader):
        step = factor * max(reader.pixel)
        factor = max(_coarse_factor(reader), factor // 4)
        reader.look_at(peak.pose)
        patches = reader.read(peak.pose, factor, 48, 30, 2 * _LEAST_MARGIN)
        closer = find_peak(patches, 3 * step)
        peak = replace(closer, prominence=max(peak.prominence, closer.prominence))
    return peak, Samples(patches, _COARSE_SAMPLES, reader.truth_cell)


def _explains_the_relief(samples: Samples, fit: Fit) -> bool:
    """Tell whether a fit is too good for a wrong truth. Smooth hills give no sharp peak to go by.

    The DSM may have objects that the truth lacks, as over bare earth, but not the reverse.
    """
    relief = fit.relief[0] * fit.pose.scale
    errors = samples.errors_at(fit.pose)
    missing = np.mean(errors[np.isfinite(errors)] < -max(1.0, relief))
    return SCALE in fit.free and fit.spread < 0.3 * relief and bool(missing < 0.05)


def _match(reader: PatchReader, peak: Peak, samples: Samples) -> Fit | None:
    if peak.is_clear:
        # The samples hold ground that overlaps unmoved, and a far shift may leave none.
        fit = rough_fit(samples, peak.pose)
        return fit or rough_fit(_coarse_samples(reader, peak.pose), peak.pose)
    fits = [rough_fit(samples, start) for start in (peak.pose, Pose())]
    good = [fit for fit in fits if fit and _explains_the_relief(samples, fit)]
    return min(good, key=lambda fit: fit.spread / fit.pose.scale, default=None)


def _polish(reader: PatchReader, rough: Fit, held: Collection[int]) -> Fit:
    """Refine a fit on fine cells, rereading the truth as it moves, so the start leaves no bias."""
    # A noisy DSM has no finer detail to match, and larger cells cover more of its ground.
    metres = float(np.clip(4 * rough.spread, 0.1, 0.6))
    factor = _factor(reader, max(metres, reader.truth_cell / 2))
    fit = rough
    for _ in range(4):
        start = fit.pose
        samples = Samples(reader.read(start, factor, 96, 36, 6), 100_000, reader.truth_cell)
        closer = rough_fit(samples, start, held)
        if closer is None:
            break
        fit = refine(samples, closer)
        turn = abs(fit.pose.rotation - start.rotation) * samples.radius
        if max(fit.pose.distance(start), turn) < samples.cell:
            return heed_open_slopes(samples, fit)
    return fit


def _costs(samples: Samples, pose: Pose) -> np.ndarray:
    return np.abs(samples.errors_at(pose)).clip(0, _CLIP_METRES)


def _mean_cost(samples: Samples, pose: Pose) -> float:
    costs = _costs(samples, pose)
    return float(np.nanmean(costs)) if np.isfinite(costs).any() else _CLIP_METRES


def _typical_cost(samples: Samples, pose: Pose, reach: float) -> float:
    """Take the median cost over a lattice of shifts."""
    steps = (-0.7 * reach, 0.0, 0.7 * reach)
    poses = [replace(pose, dx=dx, dy=dy) for dx in steps for dy in steps]
    return float(np.median([_mean_cost(samples, each) for each in poses]))


def _is_clearly_worse(samples: Samples, rival: Pose, best: Pose, slack: float = 1e-3) -> bool:
    excess = _costs(samples, rival) - _costs(samples, best)
    known = np.isfinite(excess)
    if known.sum() < FEWEST_SAMPLES // 2:
        return True
    sums = np.bincount(samples.group[known], excess[known])
    counts = np.bincount(samples.group[known])
    mean = sums.sum() / counts.sum()
    error = np.sqrt(np.square(sums - mean * counts).sum()) / counts.sum()
    return bool(mean > 2.5 * error + slack)


def _noise_doubt(fit: Fit, pixel: float, least_metres: float = 2.5, least_pixels: int = 2) -> str:
    """Describe a DSM that misses the truth by more than a plane does, unless its unit is wrong."""
    limit = max(fit.relief[0], least_metres, least_pixels * pixel)
    if fit.spread <= limit or fit.pose.scale > WRONG_UNIT_SCALE:
        return ""
    return (
        f"where it fits best it misses the truth by a median of {fit.spread:.1f} m, and a plane "
        f"misses by {fit.relief[0]:.1f} m"
    )


def _judged(samples: Samples, peak: Peak, fit: Fit, reach: float) -> Estimate:
    """Look for a pose that fits as well, and doubt the fit if that would give other labels."""
    best = fit.pose
    size = math.hypot(*fit.weakest)
    if samples.count < FEWEST_SAMPLES:
        return Estimate(fit)
    east, north = (metres * min(1, reach / max(size, 1e-9)) for metres in fit.weakest)
    # One standard error away is seldom clearly worse. If it is, the fit's stiffness was misjudged.
    for share in 0.5 ** np.arange(8):
        others = [replace(best, dx=best.dx + share * east, dy=best.dy + share * north)]
        if share * size < samples.cell / 2 or not _is_clearly_worse(samples, others[0], best):
            break
    fit = replace(fit, weakest=(float(share * east), float(share * north)))
    slack = _ALIASING * _typical_cost(samples, best, reach) if peak.rivals else 0.0
    for start in peak.rivals:
        rival = rough_fit(samples, start)
        is_distinct = rival and rival.pose.distance(best) > 2 * samples.cell
        if rival and is_distinct and not _is_clearly_worse(samples, rival.pose, best, slack):
            others.append(rival.pose)
            if rival.pose.distance(best) > math.hypot(*fit.weakest):
                fit = replace(fit, weakest=(rival.pose.dx - best.dx, rival.pose.dy - best.dy))
    errors = samples.errors_at(best)
    changes = [mean_deviation(samples.errors_at(other) - errors) for other in others]
    worst = others[int(np.argmax(changes))]
    doubt = ""
    if max(changes) > max(_HARMLESS_METRES, _HARMLESS_SHARE * mean_deviation(errors)):
        doubt = (
            f"shifts of ({best.dx:.1f}, {best.dy:.1f}) m and ({worst.dx:.1f}, {worst.dy:.1f}) m "
            f"fit equally well, and their labels differ by a mean of {max(changes):.2f} m"
        )
    return Estimate(fit, not doubt, doubt, max(changes))


def _cost_ratio(samples: Samples, pose: Pose, reach: float) -> float | None:
    if samples.count < FEWEST_SAMPLES:
        return None
    typical = _typical_cost(samples, pose, reach)
    return round(_mean_cost(samples, pose) / typical, 4) if typical > 1e-3 else 1.0


def _unmoved(reader: PatchReader, doubt: str) -> Estimate:
    """Fit the heights with no shift. The scene still trains if its surfaces agree as they lie."""
    reader.look_at(Pose())
    samples = _coarse_samples(reader, Pose())
    rough = rough_fit(samples, Pose(), held=(DX, DY, ROTATION, SCALE))
    if rough is None:
        return Estimate(None, False, "too few dry pixels have both heights")
    fit = refine(samples, rough)
    unscaled = samples.terms(samples.unknowns(Pose()))[SCALE] * samples.range
    known = np.isfinite(unscaled)
    scale = estimate_height_scale(samples.heights[known], unscaled[known])
    agreement = np.mean(np.abs(samples.errors_at(fit.pose)[known]) < 1)
    is_flat = fit.relief[1] < 1
    return Estimate(fit, bool(agreement >= (0.5 if is_flat else 0.9)), doubt, rough_scale=scale)


def _far_pose(reader: PatchReader, reach: float) -> Pose | None:
    """Search beyond the reach, only for advice: the user sets how far a DSM may be moved."""
    extent = max(reader.grid.width * reader.pixel[0], reader.grid.height * reader.pixel[1])
    wider = min(max(extent / 2, 150.0), FARTHEST_SHIFT)
    if wider <= reach:
        return None
    fit = _match(reader, *_search(reader, wider))
    return fit.pose if fit and fit.pose.reach > reach else None


def estimate_pose(reader: PatchReader, reach: float) -> Estimate:
    """Estimate a DSM's pose, with a dx and dy of up to `reach` metres, and judge it."""
    peak, samples = _search(reader, reach)
    doubt = "no shift fits clearly better than the others"
    far = None
    rough = _match(reader, peak, samples)
    if rough:
        reader.look_at(rough.pose)
        fit = _polish(reader, rough, held=())
        if fit.pose.reach <= reach + max(reader.pixel) / 2:
            estimate = _judged(samples, peak, fit, reach)
            doubt = _noise_doubt(fit, max(reader.pixel)) or estimate.doubt
            if not doubt:
                return replace(estimate, cost_ratio=_cost_ratio(samples, fit.pose, reach))
        else:
            far = fit.pose
    unmoved = _unmoved(reader, doubt)
    if not unmoved.trains:
        far = _far_pose(reader, reach) or far
    if far:
        doubt = f"it fits at ({far.dx:.1f}, {far.dy:.1f}) m, beyond `align.max_shift`"
        unmoved = replace(unmoved, doubt=doubt, far=far, trains=False)
    return replace(unmoved, cost_ratio=_cost_ratio(samples, peak.pose, reach))


def estimate_at(reader: PatchReader, shift: Pose) -> Estimate:
    """Estimate the rest of the pose, at a known shift."""
    held = (DX, DY)
    rough = rough_fit(_coarse_samples(reader, shift), shift, held)
    return Estimate(rough and _polish(reader, rough, held))
