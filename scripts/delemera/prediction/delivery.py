"""From a fusion on its DSMs' own grid to what was ordered: placed, regridded, converted, filled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from affine import Affine
from pyproj import CRS
from pyproj.exceptions import ProjError
from rasterio.windows import Window

from delemera.audit.figures import Figures
from delemera.cluster.pool import Pool
from delemera.config.geodata import AlignSettings, FuseSettings, GridSettings
from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import is_same_file, scratch_folder
from delemera.core.layout import Layout
from delemera.core.spelling import spelt
from delemera.geodata.align.resample import Resampler
from delemera.geodata.align.to_control import Fit, heights_at, place_on
from delemera.geodata.control import Control, cells_of, read_control, require_some_on
from delemera.geodata.crs.datums import (
    conversion_knots,
    datum_name,
    datums_differ,
    offsets_in,
    with_datum,
)
from delemera.geodata.crs.ground import (
    convert,
    metres_per_unit,
    pixel_metres,
    true_ground,
    window_around,
)
from delemera.geodata.crs.reference import (
    ELLIPSOIDAL,
    Declared,
    is_in_range,
    parse_crs,
    resolve_reference,
)
from delemera.geodata.masks import Polygons
from delemera.geodata.raster.geotiff import open_raster, read_padded
from delemera.geodata.raster.grid import Grid, require_size_within_limits, widened
from delemera.geodata.raster.heights import GLANCE, open_heights
from delemera.geodata.raster.mosaic import Mosaic, Piece
from delemera.geodata.raster.rasters import declared_by, opened, placement
from delemera.geodata.raster.warp import ComputedLayer, Layer, layer_of
from delemera.geodata.records import Placement
from delemera.geodata.truth import grid_site
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source, is_cloud, is_vector_file, require_tiles
from delemera.model.calibration import fit_constant_bound
from delemera.prediction.merging import FusedGround, fuse_tile
from delemera.stack.sources import COUNT_BAND, ERROR_BAND, SPREAD_BAND, Dsm, surveyed
from delemera.stack.tiles import (
    around,
    box_of,
    box_on,
    boxes_on,
    overlaps_of,
    shared_areas,
    window_of,
)

_WIDEST_FILL_PIXELS = 256


def _grid_of(path: str, role: str) -> tuple[Grid, str | None]:
    """Read a raster's grid and vertical datum. Its values do not matter."""
    with opened(Path(path), role) as raster:
        declared = replace(declared_by(raster), z_unit=None)
        reference = resolve_reference(Path(path), Source(role, path), declared)
        grid = Grid(reference.crs, placement(Path(path), raster), raster.width, raster.height)
    return grid, reference.vertical


def _named_crs(text: str, ground: Grid) -> tuple[CRS, str | None]:
    try:
        named = resolve_reference(Path(), Source("fuse", ""), Declared(parse_crs(text)))
    except ProjError as error:
        example = "Write it like EPSG:32721, or EPSG:32721+5773 with a vertical datum."
        raise DelemeraError(f"{spelt('crs')} {text!r} is not a usable CRS. {example}") from error
    if not is_in_range(named.crs, *convert(ground.crs, named.crs, *ground.centre)):
        cause = f"The DSMs lie far outside the range of {named.crs.name}."
        raise DelemeraError(f"{cause} Name another in {spelt('crs')}.")
    return named.crs, named.vertical


def _lattice(crs: CRS, metres: float, ground: Grid) -> Grid:
    """Make one pixel of a grid whose edges lie on multiples of its pixel."""
    if crs.is_geographic:
        per_degree = metres_per_unit(crs, *convert(ground.crs, crs, *ground.centre))
        width, height = (metres / each for each in per_degree)
    else:
        width = height = metres / crs.axis_info[0].unit_conversion_factor
    return Grid(crs, Affine(width, 0, 0, 0, -height, 0), 1, 1)


def _require_overlap(path: str, grid: Grid, ground: Grid) -> None:
    if not shared_areas(box_on(ground, grid), box_of(ground.whole)) > 0:
        raise InputError(path, "lies on none of the DSMs", "Check its CRS.")


def _area(path: str, ground: Grid) -> Polygons | Grid:
    if not is_vector_file(path):
        return _grid_of(path, "aoi")[0]
    polygons = Polygons(Path(path), ground, "aoi")
    if next(polygons.rings(), None) is None:
        raise InputError(path, "lies on none of the DSMs", "Check its CRS.")
    return polygons


def _box_around(area: Polygons | Grid) -> Grid:
    if isinstance(area, Grid):
        return area
    x, y = np.vstack([rings[0] for rings in area.rings()]).T
    return Grid.covering(area.grid.crs, x, y, (np.ptp(x), np.ptp(y)))


def _over(lattice: Grid, ground: Grid) -> Grid:
    return lattice.part(window_around(lattice, ground))


@dataclass(frozen=True)
class TargetGrid:
    """The grid that the user chose, and its `vertical` datum. Outside `polygons`, it is void."""

    grid: Grid
    vertical: str | None = None
    polygons: Polygons | None = None

    @classmethod
    def of(cls, settings: FuseSettings, fused: Grid) -> Self:
        """Choose the grid. The fusion's own stays wherever the settings are silent."""
        grid = fused
        vertical = None
        if settings.like:
            grid, vertical = _grid_of(settings.like, "like")
            _require_overlap(settings.like, grid, fused)
        crs = grid.crs
        if settings.crs:
            crs, named = _named_crs(settings.crs, fused)
            vertical = named or vertical
        if settings.resolution or not crs.equals(grid.crs, ignore_axis_order=True):
            if settings.like:
                others = f"{spelt('resolution')}, and any {spelt('crs')} but its own"
                raise DelemeraError(f"{spelt('like')} gives the pixels. Leave out {others}.")
            usual = float(f"{math.sqrt(math.prod(pixel_metres(fused))):.3g}")
            grid = _over(_lattice(crs, settings.resolution or usual, fused), fused)
        polygons = None
        if settings.aoi:
            area = _area(settings.aoi, _over(grid, fused))
            _require_overlap(settings.aoi, _box_around(area), fused)
            polygons = area if isinstance(area, Polygons) else None
            grid = grid if settings.like else _over(grid, _box_around(area))
            if settings.like and not polygons:
                remedy = f"With {spelt('like')}, which gives the extent, it must be polygons."
                raise InputError(settings.aoi, "is a raster", remedy)
        remedy = f"Raise {spelt('resolution')}, or name a smaller {spelt('aoi')}."
        require_size_within_limits("the fusion", grid.width, grid.height, remedy)
        return cls(grid, vertical, polygons)

    @property
    def area(self) -> Grid:
        """The part of the grid that can have heights."""
        if self.polygons is None:
            return self.grid
        box = overlaps_of(box_on(self.grid, _box_around(self.polygons)), box_of(self.grid.whole))
        return self.grid.part(window_of(box))


def _band_of(draft: Path, band: int, grid: Grid) -> Layer:
    def read(window: Window) -> np.ndarray:
        with open_raster(draft) as raster:
            return read_padded(raster, window, band)

    return ComputedLayer(grid, read)


def _sample_of_dense(source: Source, area: Grid, output: Path, most: int = 200_000) -> Control:
    """Sample LiDAR or a fine DEM within `area`, at no more than `most` cells."""
    tiles = require_tiles(source)
    if len(tiles) == 1 and not is_cloud(tiles[0]):
        with open_heights(tiles[0], source, GLANCE) as raster:
            cells = cells_of(source.path, raster, raster.reference.vertical, area, most)
        return replace(cells, cell=None, warnings=raster.warnings)
    with scratch_folder(output) as scratch:
        layout = Layout(scratch)
        site = grid_site(layout, "reference", source, GridSettings(), strict=True)
        with open_raster(layout.truth("reference")) as truth:
            cells = cells_of(source.path, layer_of(truth), site.vertical_datum, area, most)
    return replace(cells, cell=None, warnings=site.warnings)


def _with_median_elsewhere(fusion: Layer, pieces: Sequence[Piece], ground: FusedGround) -> Layer:
    """Extend a fusion beyond its tiles by the DSMs' median, so that all the control can serve."""
    fused = np.array([box_of(piece.window) for piece in pieces])
    boxes = np.array([around(member.footprint(ground.grid)) for member in ground.members])

    def read(window: Window) -> np.ndarray:
        heights = fusion.read(window)
        box = box_of(window)
        shared = shared_areas(boxes, box)
        wanted = shared_areas(box_of(ground.grid.whole), box)
        if shared.any() and shared_areas(fused, box).sum() < wanted:
            members = [member for member, area in zip(ground.members, shared, strict=True) if area]
            median = fuse_tile(members, ground.grid.part(window))[0]
            return np.where(np.isnan(heights), median, heights)
        return heights

    return ComputedLayer(fusion.grid, read)


@dataclass(frozen=True)
class AtReference:
    """How a fusion lay against its reference, and its residuals where the fit did not look.

    `kind` describes the reference. `bound_held` is the share of residuals within the bound.
    """

    path: str
    kind: str
    placement: Placement
    residuals: Figures
    bound_held: float | None

    @classmethod
    def of(cls, fit: Fit, bound: Layer) -> Self:
        """Summarise a fit, and test the fusion's `bound` against its residuals."""
        control = fit.control
        bounds = heights_at(bound, control, np.array([[fit.placement.dx, fit.placement.dy]]))[:, 0]
        # A coarse cell's residual is a mean of many pixels, which no pixel's bound describes.
        is_bounded = np.isfinite(bounds + fit.residuals) & (control.cell is None)
        is_held = (np.abs(fit.residuals) <= bounds)[is_bounded]
        return cls(
            control.path,
            "cells" if control.cell else "points",
            fit.placement,
            Figures.of(fit.residuals[np.isfinite(fit.residuals)], None),
            round(float(is_held.mean()), 3) if is_held.size else None,
        )


@dataclass(frozen=True)
class _Background:
    """A DEM that lies `level` under the fusion, and is then within `bound` nine times in ten."""

    dem: Dsm
    level: float = 0.0
    bound: float = math.nan

    def on(self, grid: Grid) -> np.ndarray:
        return Resampler(self.dem).averaged(grid, min(pixel_metres(grid))) + self.level


@dataclass(frozen=True)
class _Tiles:
    """What a tile's task needs. `placed` is where the pixels of the fusion in `draft` truly lie."""

    draft: Path
    placed: Grid
    level: float
    grid: Grid
    knots: np.ndarray | None
    polygons: Polygons | None
    fill_pixels: int
    background: _Background | None = None

    def regridded(self, window: Window) -> np.ndarray:
        part = self.grid.part(window)
        heights, *others = (
            Resampler(_band_of(self.draft, band, self.placed)) for band in range(1, SPREAD_BAND + 1)
        )
        bands = np.empty((SPREAD_BAND, *part.shape), np.float32)
        bands[0] = heights.resampled(part) - self.level + offsets_in(self.knots, self.grid, window)
        is_averaged = heights.averages(part)
        bands[1:] = [band.resampled(part) if is_averaged else band.nearest(part) for band in others]
        bands[:, np.isnan(bands[0])] = np.nan
        count = bands[COUNT_BAND - 1]
        count[:] = np.nan_to_num(count.round().clip(1))
        return bands

    def write(self, piece: Piece) -> None:
        margin = self.fill_pixels + 8 if self.fill_pixels else 0
        bands = self.regridded(widened(piece.window, margin))
        if margin:
            from delemera.prediction.filling import fill_holes

            fill_holes(bands[0], bands[ERROR_BAND - 1], self.fill_pixels)
            bands = bands[:, margin:-margin, margin:-margin]
        part = self.grid.part(piece.window)
        if self.background:
            heights = self.background.on(part)
            is_taken = np.isnan(bands[0]) & np.isfinite(heights)
            bands[0, is_taken] = heights[is_taken]
            bands[ERROR_BAND - 1, is_taken] = self.background.bound
        if self.polygons:
            bands[:, self.polygons.on(part) == 0] = np.nan
        piece.write(bands)

    def with_background(self, dem: Dsm, windows: Sequence[Window], compared: int = 8) -> Self:
        """Level the DEM to the fusion, so that no step shows between them."""
        rises = []
        has_bound = False
        for window in windows[:: math.ceil(len(windows) / compared)]:
            bands = self.regridded(window)
            rise = bands[0] - _Background(dem).on(self.grid.part(window))
            rises.append(rise[np.isfinite(rise)])
            has_bound |= bool(np.isfinite(bands[ERROR_BAND - 1]).any())
        known = np.concatenate(rises)
        if not known.size:
            remedy = "It must overlap the DSMs, so that it can be brought to their level."
            raise InputError(dem.source.path, "has no height where the fusion has one", remedy)
        level = float(np.median(known))
        bound = fit_constant_bound(known - level) if has_bound else math.nan
        return replace(self, background=_Background(dem, level, bound))


def _no_conversion(source: str, target: str) -> str:
    remedy = f"Name a raster of geoid heights in {spelt('geoid')}."
    if ELLIPSOIDAL not in (source, target):
        remedy = "That takes PROJ's own grids, which `projsync` fetches."
    return f"No way was found from {datum_name(source)} to {datum_name(target)}. {remedy}"


class Delivery:
    """The settings, with their files read and checked before the long work.

    `vertical` is the datum of the heights once they lie on the `control`.
    """

    def __init__(self, settings: FuseSettings, ground: FusedGround, output: Path) -> None:
        self.settings = settings
        self.target = TargetGrid.of(settings, ground.grid)
        self.vertical = ground.vertical
        self.warnings: list[str] = []
        self.control: Control | None = None
        self.background: Dsm | None = None
        self.fill_pixels = math.ceil(settings.fill / min(pixel_metres(self.target.grid)) - 1e-6)
        if self.fill_pixels > _WIDEST_FILL_PIXELS:
            raise DelemeraError(
                f"{spelt('fill')} is {self.fill_pixels:,} pixels, and the limit is "
                f"{_WIDEST_FILL_PIXELS}. Lower it, and name a DEM in {spelt('background')}."
            )
        path = settings.reference
        if path and not any(is_same_file(m.dsm.source.path, path) for m in ground.members):
            source = Source("reference", path, settings.reference_crs)
            control = read_control(source, ground.grid) or require_some_on(
                _sample_of_dense(source, self.target.area, output), ground.grid, source.role
            )
            self._rest_on(control.on_datum(self.vertical, settings.geoid, ground.grid))
        if settings.background:
            source = Source("background", settings.background)
            self.background = surveyed(Scene("background", "", source))
            self.warnings += self.background.warnings
        self._conversion(self.target.grid)

    def _rest_on(self, control: Control) -> None:
        """The fusion takes its reference's level, and so its datum."""
        self.warnings += control.warnings
        vertical = control.vertical or self.target.vertical
        is_stranded = datums_differ(vertical, self.vertical) and not self.target.vertical
        declare = f"Declare one in {spelt('reference_crs')}, like EPSG:4326+5773."
        if not control.vertical and vertical:
            self.warnings.append(
                f"{control.path}: declares no vertical datum, and was taken to be above "
                f"{datum_name(vertical)}, as the result is. {declare}"
            )
        elif not vertical and self.vertical:
            self.warnings.append(
                f"{control.path}: declares no vertical datum, so neither does the result, which "
                f"has its level. The DSMs are above {datum_name(self.vertical)}. {declare}"
            )
        elif vertical and self.vertical and is_stranded:
            cause = f"The result is above {datum_name(vertical)}, as its reference is."
            self.warnings.append(f"{cause} {_no_conversion(vertical, self.vertical)}")
        self.control = control
        self.vertical = vertical

    def _conversion(self, grid: Grid) -> np.ndarray | None:
        """Give the knots from the fusion's datum to the one that was asked for."""
        wanted = self.target.vertical
        if wanted and not self.vertical:
            raise DelemeraError(
                f"The result is to be above {datum_name(wanted)}, but the DSMs declare no vertical "
                "datum. Declare it in a scene table's `dsm_crs`, like EPSG:32721+4979 for the "
                f"ellipsoid, or name a {spelt('reference')}."
            )
        knots = conversion_knots(self.vertical, wanted, self.settings.geoid, grid)
        if knots is None and self.vertical and wanted and datums_differ(self.vertical, wanted):
            raise DelemeraError(_no_conversion(self.vertical, wanted))
        return knots

    @property
    def datum(self) -> str | None:
        """The vertical datum of the delivered heights."""
        return self.target.vertical or self.vertical

    @property
    def area(self) -> Grid | None:
        """The ground to fuse, with room for placing and filling. None is all of it."""
        if not (self.settings.aoi or self.settings.like):
            return None
        area = self.target.area
        reach = AlignSettings().max_shift if self.control else 0
        margin = math.ceil(reach / min(pixel_metres(area))) + self.fill_pixels + 8
        return area.part(widened(area.whole, margin))

    def delivered(
        self, fusion: Mosaic, ground: FusedGround, pool: Pool
    ) -> tuple[Mosaic, AtReference | None]:
        """Make the pieces of the result, beside those of the `fusion`."""
        placement = Placement(0, 0, 0, None, None, 0)
        checked = None
        draft = fusion.draft()
        if self.control:
            heights = _band_of(draft, 1, fusion.grid)
            if self.area:
                heights = _with_median_elsewhere(heights, fusion.pieces, ground)
            fit = place_on(heights, self.control, AlignSettings().max_shift)
            placement = fit.placement
            checked = AtReference.of(fit, _band_of(draft, ERROR_BAND, fusion.grid))
        # Where no grid was asked for, the pixels move with the fusion, and none is interpolated.
        placed = true_ground(fusion.grid, placement.dx, placement.dy)
        target = TargetGrid.of(self.settings, placed)
        grid = target.grid
        knots = self._conversion(grid)
        pieces = fusion.pieces
        is_edited = self.control or self.background or self.fill_pixels or target.polygons
        if is_edited or grid != placed or knots is not None:
            tiles = _Tiles(
                draft, placed, placement.dz, grid, knots, target.polygons, self.fill_pixels
            )
            boxes = boxes_on(grid, placed, [box_of(piece.window).tolist() for piece in pieces])
            windows = [w for w in grid.blocks() if shared_areas(boxes, box_of(w)).any()]
            if self.background:
                tiles = tiles.with_background(self.background, windows)
                windows = list(grid.blocks())
            folder = draft.parent / "delivered"
            pieces = [Piece.of(grid, w, folder / f"{n}.tif") for n, w in enumerate(windows)]
            pool.map(partial(_Tiles.write, tiles), pieces, "delivering")
        declared = replace(grid, crs=with_datum(grid.crs, self.datum))
        return replace(fusion, grid=declared, pieces=pieces), checked
