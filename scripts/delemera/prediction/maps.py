"""From a model and a DSM to a map of predicted error, blended from overlapping chips.

The chips' places depend on the raster alone. So a per-chip normalisation sees the same pixels, and
the result is the same, whatever the size of the tiles.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.core.files import scratch_folder
from delemera.core.progress import progress_bar
from delemera.core.spelling import spelt
from delemera.core.text import name_some
from delemera.dataset.bands import HEIGHTS, ORTHOS, column_of
from delemera.dataset.companions import Candidate
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.scene_reader import SceneReader
from delemera.geodata.pairs.loose import read_inputs, read_mask
from delemera.geodata.pairs.pixels import is_array, read_pixels, reference_of
from delemera.geodata.pairs.records import ASSUMED_PIXEL_METRES
from delemera.geodata.raster.geotiff import write_cog
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import open_height_band
from delemera.geodata.raster.rasters import opened
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.model.folder import Model
from delemera.prediction.novelty import prepare
from delemera.prediction.open_dsm import OpenDsm, open_surface, with_context
from delemera.prediction.products import Product

_LEAST_COVERAGE = 0.85


def band_warnings(model: Model) -> list[str]:
    warnings = []
    bound = model.description.bound
    if model.fitted.prediction_target.predicts_mean(model.genome["loss"]):
        warnings.append(
            "The model was trained with the `mse` loss, so band 1 is a mean and not a median. For "
            "a median, leave `mse` out of `search.genes.loss`."
        )
    if not bound and model.fitted.prediction_target.has_bound:
        warnings.append("The model has no calibration from validation ground, so band 2 is absent.")
    coverage = bound.test_coverage if bound else None
    if coverage is not None and coverage < _LEAST_COVERAGE:
        warnings.append(
            f"Band 2 held for only {coverage:.0%} of the pixels on the model's test ground. Train "
            "on more ground, so that validation is more like the rest."
        )
    return warnings


_BATCH_PIXELS = 2**16


def chip_stride(side: int) -> int:
    """Chips overlap by a quarter. By half they score no better, and take over twice as long."""
    return side - side // 4


def _chip_starts(extent: int, side: int, first: int, count: int) -> list[int]:
    """Along one axis, the chips that touch `count` pixels from `first`. The last ends flush."""
    last = max(extent - side, 0)
    starts = [*range(0, last, chip_stride(side)), last]
    return [start for start in starts if first - side < start < first + count]


def _taper(side: int) -> np.ndarray:
    """Weights that fall smoothly to nearly 0 at a chip's edge, where the network sees least."""
    from_edge = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
    along = np.sin(np.pi / 2 * np.minimum(from_edge / (side - chip_stride(side)), 1)) ** 2
    return np.outer(along, along).astype(np.float32)


def predict_tile(
    model: Model,
    product: Product,
    surface: OpenDsm,
    tile: Window,
    advance: Callable[[float], object],
) -> np.ndarray:
    """The product's (band, y, x). Its layers are NaN where the DSM is void or masked.

    `advance` is told of the pixels done, bit by bit.
    """
    side = model.fitted.window
    rows = _chip_starts(surface.grid.height, side, tile.row_off, tile.height)
    columns = _chip_starts(surface.grid.width, side, tile.col_off, tile.width)
    top = rows[0]
    left = columns[0]
    reach = Window(left, top, columns[-1] + side - left, rows[-1] + side - top)
    ground = surface.reader.chip(reach)
    is_known = model.pipeline.is_rated(ground)
    places = [
        np.s_[row - top : row - top + side, column - left : column - left + side]
        for row in rows
        for column in columns
    ]
    weights = np.zeros(is_known.shape, np.float32)
    blank = np.zeros((1, len(model.fitted.channels), side, side), np.float32)
    read_out = partial(product.read_out, pixel_size=ground.pixel_size)
    total = np.zeros((read_out(blank).shape[1], *is_known.shape), np.float32)
    taper = _taper(side)
    step = max(1, _BATCH_PIXELS // side**2)
    for start in range(0, len(places), step):
        batch = places[start : start + step]
        filled = [place for place in batch if is_known[place].any()]
        if filled:
            inputs = np.stack([model.pipeline.inputs(ground.part(place)) for place in filled])
            for place, layers in zip(filled, read_out(inputs), strict=True):
                total[:, *place] += taper * layers
                weights[place] += taper
        advance(tile.width * tile.height * len(batch) / len(places))
    if not np.isfinite(total[:, is_known]).all():
        remedy = "Check the heights and the orthos' values, or copy the model again."
        raise InputError(surface.path, "the model's predictions for it are not finite", remedy)
    blended = np.divide(total, weights, out=np.full_like(total, np.nan), where=is_known)
    inside = Window(tile.col_off - left, tile.row_off - top, tile.width, tile.height)
    heights = ground.heights[inside.toslices()]
    holes = surface.filled_holes
    least_error = np.zeros_like(heights)
    if holes:
        least_error[holes.within(surface.read, tile)] = holes.miss
    return product.bands(blended[:, *inside.toslices()], heights, least_error)


# The code that predicts needs a grid in metres. This one lies in the ocean, by no other DSM.
_NOWHERE = CRS.from_epsg(32631)
_EASTING = 500_000


def is_unplaced(dsm: Source) -> bool:
    if is_array(dsm.path):
        return True
    with opened(path := Path(dsm.path), "dsm", may_hold_variables=True) as dataset:
        lacks_transform = dataset.transform.is_identity
        if not dataset.count:
            with open_height_band(path, dsm) as band:
                lacks_transform = band.dataset.transform.is_identity
    return lacks_transform and not (dsm.crs and path.with_suffix(".txt").is_file())


def _pixel_size(scene: Scene, fitted: FittedVariant) -> float:
    """A model that was trained with no pixel size needs none."""
    if scene.pixel_size is None and set(fitted.pixel_size_range) != {ASSUMED_PIXEL_METRES}:
        remedy = (
            f"Give its pixels' size in metres as {spelt('dsm_pixel_size')}, or georeference it. "
            f"A DFC2019 sidecar needs {spelt('dsm_crs')}."
        )
        raise InputError(scene.dsm.path, "has no geotransform", remedy)
    return scene.pixel_size or ASSUMED_PIXEL_METRES


def read_unplaced(scene: Scene, fitted: FittedVariant) -> OpenDsm:
    size = _pixel_size(scene, fitted)
    dsm = read_pixels(scene.dsm)
    inputs = read_inputs(scene, dsm, reference_of(dsm, scene.dsm))
    rows, columns = dsm.shape
    grid = Grid(_NOWHERE, Affine(size, 0, _EASTING, 0, -size, 0), columns, rows)
    warnings = [f"{scene.dsm.path}: {warning}" for warning in inputs.warnings]
    reader = SceneReader.of_arrays(inputs.layers, size, read_mask("water", scene.water, dsm))
    return OpenDsm(scene.dsm.path, grid, (size, size), warnings, reader)


TILE_SIZE = 1024


def needed_files(model: Model, scene: Scene) -> tuple[dict[str, str], dict[str, str]]:
    """The scene's orthos and `band_NAME` rasters that the model reads."""
    columns = dict.fromkeys(map(column_of, model.fitted.bands))
    names = [name for name in columns if name not in (HEIGHTS, *ORTHOS)]
    lacking = {
        "an ortho": [side for side in model.fitted.needed_orthos if side not in scene.orthos],
        "a band": [f"band_{name}" for name in names if name not in scene.bands],
    }
    missing = [spelt(column) for kind in lacking.values() for column in kind]
    if missing:
        kinds = name_some([kind for kind, absent in lacking.items() if absent])
        remedy = f"Give {name_some(missing, len(missing))}, or use a model that needs less."
        raise InputError(scene.dsm.path, f"lacks {kinds} that the model was trained with", remedy)
    orthos = {side: scene.orthos[side] for side in model.fitted.orthos if side in scene.orthos}
    return orthos, {name: scene.bands[name] for name in names}


def _require_channels(model: Model, surface: OpenDsm, bands: dict[str, str]) -> None:
    for name, file in bands.items():
        wanted = [channel for channel in model.fitted.bands if column_of(channel) == name]
        channels = [channel for channel in surface.reader.bands if column_of(channel) == name]
        if not set(wanted) <= set(channels):
            cause = f"gives {name_some(channels)}, and the model reads {name_some(wanted)}"
            remedy = f"Give {spelt(f'band_{name}')} a raster with as many bands as training's."
            raise InputError(file, cause, remedy)


def _tags(model: Model, product: Product, dsm: str, warnings: list[str]) -> dict[str, str]:
    fitted = model.fitted
    bound = model.description.bound
    about = {
        "name": fitted.name,
        "normalize": fitted.normalize,
        "target": fitted.target,
        "mask_water": fitted.mask_water,
        "test_coverage": bound.test_coverage if bound else None,
    }
    # JSON escapes what a TIFF tag cannot hold.
    records = {"DSM": dsm, "MODEL": about, "WARNINGS": warnings}
    return {product.tag: "1"} | {f"DELEMERA_{key}": json.dumps(v) for key, v in records.items()}


def write_maps(
    model: Model,
    scene: Scene,
    outputs: Mapping[Path, Product],
    warn: Callable[[str], None],
    tile_size: int = TILE_SIZE,
    others: Sequence[Candidate] = (),
) -> None:
    """Warnings come before the long work. Inputs that the model ignores are not read."""
    dsm = scene.dsm
    orthos, bands = needed_files(model, scene)
    water = scene.water if model.fitted.mask_water else None
    needed = replace(scene, orthos=orthos, bands=bands, water=water)
    is_placed = not is_unplaced(dsm)
    with (
        scratch_folder(next(iter(outputs))) as scratch,
        open_surface(dsm, orthos, water, scratch, bands)
        if is_placed
        else nullcontext(read_unplaced(needed, model.fitted)) as bare,
        with_context(bare, model.fitted, others) as as_given,
    ):
        _require_channels(model, as_given, bands)
        surface = prepare(as_given, model)
        warnings = surface.warnings + band_warnings(model)
        for warning in warnings:
            warn(warning)
        grid = surface.grid
        for output, product in outputs.items():
            with progress_bar(output.name, grid.width * grid.height) as progress:
                blocks = (
                    (tile, predict_tile(model, product, surface, tile, progress.update))
                    for tile in grid.blocks(tile_size)
                )
                tags = _tags(model, product, dsm.path, warnings)
                write_cog(output, grid, blocks, product.units, tags, scratch, is_placed)
