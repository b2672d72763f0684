"""The survey: what each DSM file is. It reads a bounded sample, unless the file is mostly void."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import DelemeraError, InputError
from delemera.geodata.crs.ground import pixel_metres, true_ground
from delemera.geodata.crs.scene_grid import overlap_share
from delemera.geodata.masks import Polygons
from delemera.geodata.raster.decoding import Decoder
from delemera.geodata.raster.geotiff import open_raster, read_padded, tags_of
from delemera.geodata.raster.grid import Grid, padded
from delemera.geodata.raster.heights import open_height_band, open_heights
from delemera.geodata.raster.rasters import open_image, read_stored
from delemera.geodata.raster.warp import ComputedLayer, Layer
from delemera.geodata.records import GridRecord
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source, is_vector_file

# The tags of what `fuse` and `correct` write.
FUSED_TAG = "DELEMERA_FUSION_FORMAT"
CORRECTED_TAG = "DELEMERA_CORRECTION_FORMAT"
OFFSETS_TAG = "DELEMERA_OFFSETS"
MADE_FROM_TAG = "DELEMERA_MADE_FROM"
DSM_TAG = "DELEMERA_DSM"
COUNT_BAND = 2
ERROR_BAND = 3
SPREAD_BAND = 4
BOUND_BAND = "90% upper bound of absolute error (m)"


class UnusableDsms(DelemeraError):
    """These DSMs cannot be used, and the work must start again without them. By id."""

    def __init__(self, errors: Mapping[str, InputError]) -> None:
        super().__init__(dict(errors))
        self.errors = dict(errors)

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors.values()))


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn bad input that is met meanwhile into `UnusableDsms`, for the DSM of this id."""
    try:
        yield
    except InputError as error:
        raise UnusableDsms({name: error}) from error


@dataclass(frozen=True)
class Dsm:
    """A surveyed DSM. Its file is opened for each read, so any thread or worker may read it.

    `made_from` names the DSMs behind an output of `fuse` or `correct`. `blocks` has the left, top,
    right and bottom of every block with heights, or else of the whole raster. `fullest` is the
    corner of a block with many. `masks` has each file of ground that registration ignores, with the
    column that named it. `vertical` is the datum of its heights, if it declares one.
    """

    id: str
    source: Source
    place: GridRecord
    pixel: tuple[float, float]
    metres_per_unit: float
    zeros_are_void: bool
    fingerprint: str
    blocks: list[tuple[int, int, int, int]]
    fullest: tuple[int, int]
    is_striped: bool
    made_from: list[str] = field(default_factory=list)
    is_fusion: bool = False
    masks: dict[str, str] = field(default_factory=dict)
    known_shift: tuple[float, float] | None = None
    warnings: list[str] = field(default_factory=list)
    vertical: str | None = None

    @cached_property
    def grid(self) -> Grid:
        return Grid.from_record(self.place)

    @cached_property
    def known_grid(self) -> Grid:
        """Its grid, less any shift that its row gives."""
        return true_ground(self.grid, *self.known_shift) if self.known_shift else self.grid

    @property
    def pixel_size(self) -> float:
        """The mean of its pixel's sides, in metres."""
        return sum(self.pixel) / 2

    @property
    def originals(self) -> list[str]:
        """The fingerprints of the DSMs that it stands for."""
        return self.made_from or [self.fingerprint]

    def _read_inside(self, window: Window) -> np.ndarray:
        with blaming(self.id), open_height_band(Path(self.source.path), self.source) as band:
            stored = read_stored(band.dataset, band.number, window)
        decoder = Decoder(self.metres_per_unit, self.source.nodata)
        return decoder.heights(stored, self.zeros_are_void).metres

    def read(self, window: Window) -> np.ndarray:
        """Read its heights in metres, with NaN for voids and beyond its edges."""
        return padded(self._read_inside, self.grid.shape, window)

    def read_band(self, band: int, window: Window) -> np.ndarray:
        """Read another band of an earlier fusion. It is void if it is absent, or is no bound."""
        with open_raster(self.source.path) as raster:
            is_no_bound = band == ERROR_BAND and BOUND_BAND not in raster.descriptions
            if band > raster.count or is_no_bound:
                return np.full((window.height, window.width), np.nan, np.float32)
            return read_padded(raster, window, band)


def lineage_of(path: str) -> tuple[list[str], bool]:
    """Read what a file was made from by `fuse` or `correct`, and whether it is a fusion.

    Files without fingerprints name those DSMs by their ids.
    """
    tags = tags_of(Path(path))
    if FUSED_TAG in tags:
        return list(json.loads(tags.get(MADE_FROM_TAG) or tags.get(OFFSETS_TAG, "[]"))), True
    if CORRECTED_TAG in tags and MADE_FROM_TAG in tags:
        return json.loads(tags[MADE_FROM_TAG]), False
    if CORRECTED_TAG in tags:
        return [Path(json.loads(tags.get(DSM_TAG, '""'))).stem], False
    return [], False


@contextmanager
def open_mask_near(path: str, column: str, dsm: Grid) -> Iterator[Layer | None]:
    """Open a raster or polygons, which are nonzero on masked ground. None if they lie elsewhere."""
    if is_vector_file(path):
        polygons = Polygons(Path(path), dsm, column)
        yield polygons if next(polygons.rings(), None) else None
        return
    with open_image(path, column, dsm) as image:
        layer = ComputedLayer(image.grid, lambda part: padded(image.read, image.grid.shape, part))
        yield layer if overlap_share(dsm, [image.grid]) else None


def masks_of(scene: Scene, exclude: str | None) -> dict[str, str]:
    """Give the column that names each of a row's masks, by file. `exclude` is every row's."""
    named = [(scene.water, "water"), (scene.exclude, "exclude"), (exclude, "exclude")]
    return {path: column for path, column in named if path}


def _masks_near(masks: dict[str, str], dsm: Grid) -> dict[str, str]:
    near = {}
    for path, column in masks.items():
        with open_mask_near(path, column, dsm) as mask:
            if mask:
                near[path] = column
    return near


def surveyed(scene: Scene, exclude: str | None = None, sampled_blocks: int = 12) -> Dsm:
    """Survey a row's DSM. Raises InputError if it cannot be used."""
    source = scene.dsm
    with open_heights(source.path, source, sampled_blocks) as raster:
        raster.require_surface()
        fullest = raster.fullest_window()
        sample = raster.read(fullest)
    grid = raster.grid
    windows = [grid.whole] if raster.is_sampled else raster.filled
    made_from, is_fusion = lineage_of(source.path)
    return Dsm(
        id=scene.id,
        source=source,
        place=GridRecord(grid.crs.srs, list(grid.transform[:6]), [grid.width, grid.height]),
        pixel=pixel_metres(grid),
        metres_per_unit=raster.reference.z_scale,
        zeros_are_void=raster.survey.zeros_are_void,
        fingerprint=hashlib.sha256(np.nan_to_num(sample).data).hexdigest()[:16],
        blocks=[(w.col_off, w.row_off, w.col_off + w.width, w.row_off + w.height) for w in windows],
        fullest=(fullest.col_off, fullest.row_off),
        is_striped=raster.is_striped,
        made_from=made_from,
        is_fusion=is_fusion,
        masks=_masks_near(masks_of(scene, exclude), grid),
        known_shift=scene.known_shift,
        warnings=raster.warnings,
        vertical=raster.reference.vertical,
    )


def survey(scene: Scene, exclude: str | None = None) -> Dsm | InputError:
    """Survey a row's DSM, or say why it cannot be used. A bad `exclude` is no one row's fault."""
    try:
        return surveyed(scene, exclude)
    except InputError as error:
        if exclude and Path(error.args[0]) == Path(exclude):
            raise
        return error
