"""A loose pair: files that share their pixels, and are read whole with no reprojection."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from delemera.core.errors import InputError
from delemera.core.spelling import band_column, spelt
from delemera.geodata.crs.ground import LONLAT, convert, pixel_metres
from delemera.geodata.crs.reference import Reference
from delemera.geodata.pairs.pixels import (
    Pixels,
    Unit,
    errors_in_metres,
    heights_in_metres,
    is_array,
    read_pixels,
    read_raster,
    reference_of,
)
from delemera.geodata.pairs.records import PairRecord
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.raster.heights import open_height_band
from delemera.geodata.raster.layers import channel_names
from delemera.geodata.raster.rasters import channel_values, opened, with_voids
from delemera.geodata.statistics import ErrorStatistics
from delemera.inputs.scene_table import Pair, Scene
from delemera.inputs.sources import Source

_SAMPLES_A_BLOCK = 1024
_HIGH_METRES = 2.0
_NO_CRS = (
    "`dsm` has a geotransform and no CRS, so its place is ignored. To split it by ground, set "
    "`dsm_crs`. To confirm, set that to `none`."
)


class Summary:
    """Gathers what a pair's record says of its values, block by block."""

    def __init__(self) -> None:
        self._statistics = ErrorStatistics()
        self._samples: dict[str, list[np.ndarray]] = defaultdict(list)
        self._is_signed = False

    def add(self, layers: dict[str, np.ndarray], error: np.ndarray) -> None:
        """Add a block of the named input layers, and its errors."""
        self._statistics.add(error)
        self._is_signed |= bool((error < 0).any())
        known = np.flatnonzero(np.isfinite(error))
        known = known[:: 1 + len(known) // _SAMPLES_A_BLOCK]
        for name, values in (layers | {"error": error}).items():
            self._samples[name].append(values.ravel()[known])

    def added_to(self, record: PairRecord, error_map: str) -> PairRecord:
        """Complete a record, and refuse an `error_map` that has no valid pixel."""
        statistics = self._statistics.record().known()
        if not statistics["pixels"]:
            cause = "has no valid pixel where its DSM has a height"
            raise InputError(error_map, cause, "Check `error_map`, its nodata and `exclude`.")
        samples = {name: np.concatenate(parts) for name, parts in self._samples.items()}
        layers = tuple(name for name in samples if name != "error")
        heights = samples.pop("dsm")
        errors = samples.pop("error")
        is_like_dsm = bool((np.abs(heights - errors) < errors / 4).mean() > 0.5)
        return replace(
            record,
            layers=layers,
            levels={name: _level(values) for name, values in samples.items()},
            statistics=statistics,
            is_signed=self._is_signed,
            resembles_heights=is_like_dsm and statistics["median"] > _HIGH_METRES,
        )


def _level(values: np.ndarray) -> float:
    sizes = np.sort(np.abs(values[np.isfinite(values) & (values != 0)]))
    return float(sizes[int(0.95 * len(sizes))]) if len(sizes) else 0.0


@dataclass(frozen=True)
class LoosePair:
    """A pair in memory. `stack` is (layer, y, x): the record's layers, the error, then water."""

    record: PairRecord
    stack: np.ndarray


@dataclass(frozen=True)
class Inputs:
    """A network's input layers by name. `unit` is the one that the DSM was stored in."""

    layers: dict[str, np.ndarray]
    unit: Unit
    warnings: list[str]


def read_dsm(pair: Pair, largest_side: int) -> Pixels | None:
    """Read a pair's DSM whole. Give None if it is georeferenced, and too large for a chip."""
    source = pair.scene.dsm
    if is_array(source.path):
        return read_pixels(source)
    with opened(Path(source.path), "dsm", may_hold_variables=True) as dataset:
        is_placed = bool(source.crs) or (dataset.crs and not dataset.transform.is_identity)
        if is_placed and not pair.ignores_place and max(dataset.shape) > largest_side:
            if not pair.split:
                return None
            if not largest_side:
                cause = "has a `split` and a place, beside rows that are split by ground"
                remedy = "Clear its `split`, or set `dsm_crs` to `none`."
                raise InputError(source.path, cause, remedy)
        if dataset.count:
            return read_raster(dataset)
    with open_height_band(Path(source.path), source) as band:
        is_placed = not band.dataset.transform.is_identity
    return None if is_placed and not pair.ignores_place else read_pixels(source)


def _placed(pair: Pair, dsm: Pixels, reference: Reference | None, record: PairRecord) -> PairRecord:
    """Add the pair's place to its record, if it has one."""
    source = pair.scene.dsm
    if pair.ignores_place or dsm.transform is None:
        return record
    if reference is None:
        return replace(record, warnings=(_NO_CRS,))
    rows, columns = dsm.shape
    places = apply(dsm.transform, np.array([0, columns, 0]), np.array([0, 0, rows]))
    lon, lat = convert(reference.crs, LONLAT, *places)
    if not (np.isfinite(lon).all() and (np.abs(lat) <= 90).all()):
        cause = f"its coordinates lie far outside the range of {reference.crs.name}"
        raise InputError(source.path, cause, "Set `dsm_crs` to its real CRS, or to `none`.")
    first, second, third = zip(np.unwrap(lon, period=360).tolist(), lat.tolist(), strict=True)
    pixel = float(np.mean(pixel_metres(Grid(reference.crs, dsm.transform, columns, rows))))
    return replace(record, corners=(first, second, third), pixel_size=round(pixel, 6))


def _read_beside(source: Source, dsm: Pixels) -> Pixels:
    pixels = read_pixels(source, dsm.shape)
    remedy = "Put it on the DSM's own pixels, or correct the row if it is another chip's."
    if pixels.shape != dsm.shape:
        cause = "has {} x {} pixels, and its DSM has {} x {}".format(*pixels.shape, *dsm.shape)
        raise InputError(source.path, cause, remedy)
    if pixels.transform and dsm.transform:
        corners = np.array([0, dsm.shape[1]]), np.array([0, dsm.shape[0]])
        on_dsm = apply(~dsm.transform, *apply(pixels.transform, *corners))
        if not np.allclose(on_dsm, corners, rtol=0, atol=0.1):
            raise InputError(source.path, "is georeferenced to other pixels than its DSM", remedy)
    return pixels


def read_inputs(scene: Scene, dsm: Pixels, reference: Reference | None) -> Inputs:
    """Decode a loose DSM, and read the orthos and bands that share its pixels."""
    heights, unit, warnings = heights_in_metres(dsm, scene.dsm, reference)
    if not np.isfinite(heights).any():
        remedy = f"Check the file, {spelt('dsm_nodata')} and {spelt('dsm_z_unit')}."
        raise InputError(scene.dsm.path, "has no valid height: every pixel is void", remedy)
    layers = {"dsm": heights}
    for side, path in scene.orthos.items():
        bands = _read_beside(Source(side, path), dsm).bands
        void = np.all([band.void for band in bands], axis=0)
        grey = np.stack([band.raw for band in bands]).mean(axis=0, dtype=np.float64)
        layers[side] = with_voids(np.asarray(grey), void)
        if len(bands) not in (1, 3):
            warnings.append(
                f"the {len(bands)} bands of `{side}` are averaged into one, as it is a grey ortho. "
                "To keep each as a channel, name the file in a `band_NAME` column."
            )
    for column, path in scene.bands.items():
        bands = _read_beside(Source(band_column(column), path), dsm).bands
        for name, band in zip(channel_names(column, len(bands)), bands, strict=True):
            layers[name] = channel_values(band)
    return Inputs(layers, unit, warnings)


def read_mask(role: str, path: str | None, dsm: Pixels) -> np.ndarray:
    """Read a mask that shares a loose DSM's pixels. With no `path`, nothing is masked."""
    if path is None:
        return np.zeros(dsm.shape, bool)
    bands = _read_beside(Source(role, path), dsm).bands
    return np.asarray(np.any([(band.raw > 0) & ~band.void for band in bands], axis=0))


def read_loose_pair(pair: Pair, largest_side: int) -> LoosePair | None:
    """Read a pair whole. Give None if it is georeferenced and a side is over `largest_side`."""
    scene = pair.scene
    dsm = read_dsm(pair, largest_side)
    if dsm is None:
        return None
    record = PairRecord(
        id=scene.id,
        site=scene.site,
        dsm=scene.dsm.path,
        shape=dsm.shape,
        pixel_size=scene.pixel_size,
        split=pair.split,
    )
    reference = None if pair.ignores_place else reference_of(dsm, scene.dsm)
    record = _placed(pair, dsm, reference, record)
    inputs = read_inputs(scene, dsm, reference)
    layers = inputs.layers
    highest = np.nanmax(layers["dsm"])
    if np.nanmin(layers["dsm"]) == highest:
        cause = f"holds nothing but the value {highest:g}, which is fill and no ground"
        raise InputError(scene.dsm.path, cause, "Remove its row.")
    band = _read_beside(pair.error_map, dsm).only_band(pair.error_map)
    errors, told = errors_in_metres(band, pair.error_map, inputs.unit)
    is_known = np.isfinite(layers["dsm"]) & ~read_mask("exclude", scene.exclude, dsm)
    error = np.where(is_known, errors, np.float32(np.nan))
    warnings = (*record.warnings, *inputs.warnings, *told)
    summary = Summary()
    summary.add(layers, error)
    record = summary.added_to(replace(record, warnings=warnings), pair.error_map.path)
    water = read_mask("water", scene.water, dsm)
    return LoosePair(record, np.stack([*layers.values(), error, water], dtype=np.float32))
