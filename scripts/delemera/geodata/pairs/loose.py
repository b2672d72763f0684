"""A loose pair: files that share their pixels, and are read whole with no reprojection."""

import zipfile
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.core import limits
from delemera.core.errors import InputError
from delemera.core.spelling import band_column, spelt
from delemera.geodata.crs.ground import LONLAT, convert, pixel_metres
from delemera.geodata.crs.reference import Declared, Reference, resolve_reference
from delemera.geodata.pairs.records import PairRecord
from delemera.geodata.raster.decoding import Decoded, Decoder, HeightSurvey, StoredBand
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.raster.heights import asked_for, open_height_band
from delemera.geodata.raster.layers import channel_names
from delemera.geodata.raster.rasters import (
    channel_values,
    data_bands,
    opened,
    read_stored,
    variables_of,
    with_voids,
)
from delemera.geodata.statistics import ErrorStatistics
from delemera.inputs.failures import unreadable
from delemera.inputs.scene_table import Pair, Scene
from delemera.inputs.sources import ARRAY_SUFFIXES, Source, is_file, not_found
from delemera.inputs.units import METRES, metres_in, unit_named

_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_ONE_CHIP_A_FILE = "Save each chip in a file of its own, as (y, x)."


@dataclass(frozen=True)
class Pixels:
    """A file's bands but alpha, which is a mask. `crs` is WKT."""

    bands: list[StoredBand]
    names: list[str] = field(default_factory=list)
    is_picture: bool = False
    transform: Affine | None = None
    crs: str | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns."""
        rows, columns = self.bands[0].raw.shape
        return rows, columns

    def only_band(self, source: Source) -> StoredBand:
        """Choose the band that holds heights or errors, and refuse a file with no clear one."""
        path = Path(source.path)
        first = self.bands[0]
        if self.names and (number := asked_for(path, source, self.names, "band")):
            return self.bands[number - 1]
        is_grey = all(np.array_equal(band.raw, first.raw, equal_nan=True) for band in self.bands)
        if self.is_picture and not (is_grey and len(self.bands) > 1):
            cause = "is a colour picture, whose colours are no numbers"
            raise InputError(path, cause, "Save the values themselves, as TIFF or with `np.save`.")
        if not is_grey:
            remedy = f"Set `{source.role}_band` to the number of the one to use."
            remedy += " If they are several chips, save each in a file of its own."
            raise InputError(path, f"has {len(self.bands)} bands or pages", remedy)
        return first


def is_array(path: str) -> bool:
    """Tell by its name whether a file is NumPy's."""
    return path.lower().endswith(ARRAY_SUFFIXES)


def _require_small(path: str | Path, values: int) -> None:
    if values > limits.LOOSE_VALUES:
        cause = (
            f"has {values:,} values, past the limit of {limits.LOOSE_VALUES:,} for a file with no "
            "georeferencing"
        )
        raise InputError(path, cause, "Georeference its pair, or cut it into tiles.")


def read_window(dataset: DatasetReader, window: Window) -> Pixels:
    """Read a window of every band, as it is stored."""
    kinds = dataset.colorinterp
    numbers = data_bands(dataset)
    is_placed = not (dataset.transform.is_identity or dataset.transform.is_degenerate)
    return Pixels(
        [read_stored(dataset, number, window) for number in numbers],
        [dataset.descriptions[number - 1] or "" for number in numbers],
        kinds[:3] == _COLOURS or kinds[0] == ColorInterp.palette,
        dataset.transform if is_placed else None,
        dataset.crs.to_wkt(version="WKT2_2019") if is_placed and dataset.crs else None,
    )


def read_raster(dataset: DatasetReader) -> Pixels:
    """Read a small raster whole. A TIFF's further pages of the same size count as bands."""
    _require_small(dataset.name, dataset.count * dataset.width * dataset.height)
    whole = Window(0, 0, dataset.width, dataset.height)
    pixels = read_window(dataset, whole)
    # tifffile and imageio save an array of (n, y, x) as n pages, of which GDAL opens the first.
    pages = dataset.tags(ns="SUBDATASETS") if dataset.driver == "GTiff" else {}
    names = [name for key, name in pages.items() if key.endswith("_NAME")]
    if len(names) > limits.RASTER_BANDS:
        cause = f"has {len(names):,} pages, which is not one image"
        raise InputError(dataset.name, cause, _ONE_CHIP_A_FILE)
    for number in range(2, len(names) + 1):
        with opened(Path(dataset.name), "dsm", pages[f"SUBDATASET_{number}_NAME"]) as page:
            if page.shape == dataset.shape:
                more = read_window(page, whole)
                pixels.bands.extend(more.bands)
                pixels.names.extend(more.names)
    return pixels


def _member(names: list[str], source: Source) -> str:
    """Choose the array that the row asks for, or that is named as the column is."""
    role = source.role.removeprefix("band_")
    wanted = [source.band] if source.band else [role, role.removesuffix("_map")]
    member = next((name for name in wanted if name in names), None)
    if member:
        return member
    if len(names) == 1 and not source.band:
        return names[0]
    remedy = f"Name the array `{role}`"
    if source.role in ("dsm", "error_map"):
        remedy += f", or give its name in `{source.role}_band`"
    cause = f"has no array `{wanted[0]}`; it has {', '.join(names) or 'none'}"
    raise InputError(source.path, cause, f"{remedy}.")


def _load(source: Source) -> tuple[np.ndarray, bool]:
    """Load the array, and tell whether it is one of an archive's."""
    if not is_file(source.path):
        raise not_found(source.path, source.role)
    try:
        with Path(source.path).open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded, False
            return loaded[_member(loaded.files, source)], True
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = "is damaged, or is no plain NumPy array (pickles are never loaded)"
        remedy = "Save an array of numbers with `np.save`."
        raise unreadable(source.path, error, cause, remedy) from error


def _bands_first(array: np.ndarray, path: str, like: tuple[int, int] | None) -> np.ndarray:
    """Give (band, y, x). Bands come first in torch and last in Keras: the DSM's shape tells."""
    while array.ndim > 3 and len(array) == 1:
        array = array[0]
    if array.ndim == 2 and array.size:
        return array[None]
    if array.ndim == 3 and array.size:
        is_last = array.shape[1:] != like if like else array.shape[2] < array.shape[0]
        bands = np.moveaxis(array, 2, 0) if is_last else array
        if len(bands) <= limits.RASTER_BANDS:
            return bands
    cause = f"has the shape {array.shape}, which is not that of one image"
    raise InputError(path, cause, _ONE_CHIP_A_FILE)


def _read_array(source: Source, like: tuple[int, int] | None) -> Pixels:
    array, is_member = _load(source)
    if array.dtype.kind not in "fiub":
        remedy = "Save an array of real numbers with `np.save`."
        raise InputError(source.path, f"holds values of type {array.dtype}", remedy)
    _require_small(source.path, array.size)
    layers = _bands_first(array, source.path, like)
    bands = [StoredBand(raw, np.zeros(raw.shape, bool)) for raw in layers]
    return Pixels(bands, [] if is_member else [""] * len(bands))


def read_pixels(source: Source, like: tuple[int, int] | None = None) -> Pixels:
    """Read a raster, picture or array whole. `like` is the shape of the DSM that it belongs to."""
    if is_array(source.path):
        return _read_array(source, like)
    path = Path(source.path)
    with opened(path, source.role, may_hold_variables=True) as dataset:
        if dataset.count:
            return read_raster(dataset)
        variables = variables_of(dataset)
    with opened(path, source.role, variables[_member(list(variables), source)]) as dataset:
        return replace(read_raster(dataset), names=[])


@dataclass(frozen=True)
class Unit:
    """A unit of height, and its length in metres."""

    name: str = "m"
    metres: float = 1.0


@lru_cache(maxsize=32)
def _reference(wkt: str | None, band_unit: str | None, source: Source) -> Reference:
    """Resolve a CRS once. Thousands of chips share it, and parsing is slower than reading one."""
    declared = Declared(CRS(wkt) if wkt else None, z_unit=band_unit, z_unit_source="band unit")
    return resolve_reference(Path(), source, declared)


def reference_of(dsm: Pixels, source: Source) -> Reference | None:
    """Resolve a chip's CRS and unit as a scene's are. Give None if nothing gives it a CRS."""
    if not (dsm.crs or source.crs):
        return None
    try:
        return _reference(dsm.crs, dsm.only_band(source).unit, replace(source, path=""))
    except InputError as error:
        raise InputError(source.path, *error.args[1:]) from error


def _declared_unit(band: StoredBand, source: Source) -> Unit | None:
    text = source.z_unit or band.unit
    if text is None:
        return None
    metres = metres_in(text)
    if metres is None:
        column = spelt(f"{source.role}_z_unit")
        remedy = f"Set {column} to one of {', '.join(METRES)}, or to the metres in one unit."
        raise InputError(source.path, f"is in {text!r}, which is no known unit", remedy)
    return Unit(unit_named(text) or text, metres)


def _warnings(band: StoredBand, source: Source, unit: Unit, decoded: Decoded) -> list[str]:
    """Warn without naming the file, since thousands of files may draw the same warning."""
    role = source.role
    warnings = []
    if np.isfinite(band.raw[decoded.untagged]).any():
        warnings.append(
            f"masked fill values in `{role}` that no tag declares. "
            f"Set {spelt(f'{role}_nodata')} to confirm."
        )
    if band.is_whole and unit.name == "m" and not _declared_unit(band, source):
        warnings.append(
            f"`{role}` holds whole numbers, which were read as metres. If they are scaled, every "
            f"figure in metres is too. Set {spelt(f'{role}_z_unit')} to confirm or correct it."
        )
    return warnings


def heights_in_metres(
    dsm: Pixels, source: Source, reference: Reference | None
) -> tuple[np.ndarray, Unit, list[str]]:
    """Decode a DSM's heights, with NaN for voids. Also gives its stored unit, and warnings."""
    band = dsm.only_band(source)
    if reference:
        unit = Unit(reference.z_unit, reference.z_scale)
    else:
        unit = _declared_unit(band, source) or Unit()
    decoder = Decoder(unit.metres, source.nodata, bool(dsm.transform or source.crs))
    decoder.add_to(survey := HeightSurvey(), band)
    decoded = decoder.heights(band, decoder.zeros_are_void(survey, band, is_sampled=False))
    return decoded.metres, unit, _warnings(band, source, unit, decoded)


def errors_in_metres(
    band: StoredBand, source: Source, dsm_unit: Unit
) -> tuple[np.ndarray, list[str]]:
    """Decode an error map, with NaN for voids, and warnings. Its unit is by default the DSM's."""
    declared = _declared_unit(band, source)
    unit = declared or dsm_unit
    decoded = Decoder(unit.metres, source.nodata).errors(band)
    warnings = _warnings(band, source, unit, decoded)
    if declared is None and unit.name != "m":
        warnings.append(
            f"`error_map` declares no unit, so it was read in {unit.name}, as its DSM is. Set "
            "`error_map_z_unit` to confirm or correct it."
        )
    return decoded.metres, warnings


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
