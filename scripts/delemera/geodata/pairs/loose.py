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


class Summary:
    def __init__(self) -> None:
        self._statistics = ErrorStatistics()
        self._samples: dict[str, list[np.ndarray]] = defaultdict(list)
        self._is_signed = False

    def add(self, layers: dict[str, np.ndarray], error: np.ndarray) -> None:
        self._statistics.add(error)
        self._is_signed |= bool((error < 0).any())
        known = np.flatnonzero(np.isfinite(error))
        known = known[:: 1 + len(known) // _SAMPLES_A_BLOCK]
        for name, values in (layers | {"error": error}).items():
            self._samples[name].append(values.ravel()[known])

    def added_to(self, record: PairRecord, error_map: str) -> PairRecord:
        statistics = self._statistics.record().known()
        if not statistics["pixels"]:
            cause = "has no valid pixel where its DSM has a height"
            raise InputError(error_map, cause, "Check `error_map`, its nodata and `exclude`.")
        samples = {name: np.concatenate(parts) for name, parts in self._samples.items()}
        layers = tuple(name for name in samples if name != "error")
        heights = samples.pop("dsm")
        errors = samples.pop("error")
        is_high = statistics["median"] > _HIGH_METRES
        return replace(
            record,
            layers=layers,
            levels={name: _level(values) for name, values in samples.items()},
            statistics=statistics,
            is_signed=self._is_signed,
            resembles_heights=is_high
            and bool((np.abs(heights - errors) < errors / 4).mean() > 0.5),
        )


def _level(values: np.ndarray) -> float:
    sizes = np.sort(np.abs(values[np.isfinite(values) & (values != 0)]))
    return float(sizes[int(0.95 * len(sizes))]) if len(sizes) else 0.0


_NO_CRS = (
    "`dsm` has a geotransform and no CRS, so its place is ignored. To split it by ground, set "
    "`dsm_crs`. To confirm, set that to `none`."
)


@dataclass(frozen=True)
class LoosePair:
    """`stack` is (layer, y, x): the record's layers, the error, and water as 1."""

    record: PairRecord
    stack: np.ndarray


@dataclass(frozen=True)
class Inputs:
    """`unit` is the one that the DSM was stored in."""

    layers: dict[str, np.ndarray]
    unit: Unit
    warnings: list[str]


def read_dsm(pair: Pair, largest_side: int) -> Pixels | None:
    """None if it is georeferenced, and too large to be taken for a chip."""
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
                raise InputError(
                    source.path, cause, "Clear its `split`, or set `dsm_crs` to `none`."
                )
        if dataset.count:
            return read_raster(dataset)
    with open_height_band(Path(source.path), source) as band:
        is_placed = not band.dataset.transform.is_identity
    return None if is_placed and not pair.ignores_place else read_pixels(source)


def _placed(pair: Pair, dsm: Pixels, reference: Reference | None, record: PairRecord) -> PairRecord:
    """The record with the pair's place, if it has one."""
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
        if not np.allclose(
            apply(~dsm.transform, *apply(pixels.transform, *corners)), corners, 0, 0.1
        ):
            raise InputError(source.path, "is georeferenced to other pixels than its DSM", remedy)
    return pixels


def read_inputs(scene: Scene, dsm: Pixels, reference: Reference | None) -> Inputs:
    heights = heights_in_metres(dsm, scene.dsm, reference)
    if not np.isfinite(heights.values).any():
        remedy = f"Check the file, {spelt('dsm_nodata')} and {spelt('dsm_z_unit')}."
        raise InputError(scene.dsm.path, "has no valid height: every pixel is void", remedy)
    layers = {"dsm": heights.values}
    warnings = heights.warnings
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
    return Inputs(layers, heights.unit, warnings)


def read_mask(role: str, path: str | None, dsm: Pixels) -> np.ndarray:
    if path is None:
        return np.zeros(dsm.shape, bool)
    bands = _read_beside(Source(role, path), dsm).bands
    return np.asarray(np.any([(band.raw > 0) & ~band.void for band in bands], axis=0))


def read_loose_pair(pair: Pair, largest_side: int) -> LoosePair | None:
    """None for a georeferenced pair with a side of more than `largest_side` pixels."""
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
    if np.nanmin(layers["dsm"]) == np.nanmax(layers["dsm"]):
        cause = (
            f"holds nothing but the value {np.nanmax(layers['dsm']):g}, which is fill and no ground"
        )
        raise InputError(scene.dsm.path, cause, "Remove its row.")
    band = _read_beside(pair.error_map, dsm).only_band(pair.error_map)
    errors = errors_in_metres(band, pair.error_map, inputs.unit)
    is_known = np.isfinite(layers["dsm"]) & ~read_mask("exclude", scene.exclude, dsm)
    error = np.where(is_known, errors.values, np.float32(np.nan))
    warnings = [*record.warnings, *inputs.warnings, *errors.warnings]
    summary = Summary()
    summary.add(layers, error)
    record = summary.added_to(replace(record, warnings=tuple(warnings)), pair.error_map.path)
    stack = np.stack(
        [*layers.values(), error, read_mask("water", scene.water, dsm)], dtype=np.float32
    )
    return LoosePair(record, stack)
