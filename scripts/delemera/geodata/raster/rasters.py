"""Opening a user's raster: its place on the Earth, and failures as plain messages."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from pyproj import CRS
from pyproj.exceptions import ProjError
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.core import limits
from delemera.core.errors import InputError
from delemera.core.spelling import for_a_table, spelt
from delemera.core.text import decode
from delemera.geodata.crs.ground import near_in_longitude
from delemera.geodata.crs.reference import Declared, is_in_range, parse_crs
from delemera.geodata.raster.decoding import StoredBand
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid, require_size_within_limits
from delemera.inputs.failures import first_cause, unreadable
from delemera.inputs.sources import ARCHIVE_SUFFIXES, is_file, not_found, packed


def variables_of(dataset: DatasetReader) -> dict[str, str]:
    """Give the name that GDAL opens for each variable of a NetCDF or HDF file."""
    tags = dataset.tags(ns="SUBDATASETS")
    names = [tags[f"SUBDATASET_{n}_NAME"] for n in range(1, len(tags) // 2 + 1)]
    return {name.rsplit(":", 1)[-1].strip('/"'): name for name in names}


def _open(path: Path, role: str, variable: str | None) -> DatasetReader:
    if not is_file(path):
        raise not_found(path, role)
    try:
        with rasterio.Env(GTIFF_REPORT_COMPD_CS="YES"):
            if variable is None:
                return open_raster(path)
            with warnings.catch_warnings(action="ignore"):
                return rasterio.open(variable)
    except (RasterioError, UnicodeError) as error:
        if path.suffix.lower() in ARCHIVE_SUFFIXES:
            raise packed(path, role) from error
        remedy = f"{spelt(role)} must be a raster that GDAL reads, such as a GeoTIFF."
        raise unreadable(path, error, f"cannot be opened as a raster ({error})", remedy) from error


@contextmanager
def opened(
    path: Path, role: str, variable: str | None = None, may_hold_variables: bool = False
) -> Iterator[DatasetReader]:
    """Open a user's raster, or raise an error that says why not. `role` is its table column."""
    with _open(path, role, variable) as dataset:
        if dataset.count == 0 and (variables := variables_of(dataset)):
            if not may_hold_variables:
                cause = f"holds several variables ({', '.join(variables)})"
                raise InputError(path, cause, "Export one as a GeoTIFF, with `gdal_translate`.")
        elif dataset.count == 0 or "complex" in dataset.dtypes[0]:
            raise InputError(path, "has no band of real numbers", "Export one as a GeoTIFF.")
        require_size_within_limits(path, dataset.width, dataset.height, "Cut it into tiles.")
        yield dataset


def _alpha_of(dataset: DatasetReader) -> int | None:
    """Find the number of the band that is a mask.

    GDAL calls the fourth band of any 8-bit GeoTIFF alpha, even if it is near infrared. A mask is
    mostly clear or opaque.
    """
    if ColorInterp.alpha not in dataset.colorinterp[1:]:
        return None
    number = dataset.colorinterp.index(ColorInterp.alpha, 1) + 1
    width, height = (min(256, side) for side in (dataset.width, dataset.height))
    middle = Window((dataset.width - width) // 2, (dataset.height - height) // 2, width, height)
    with suppress(RasterioError):  # Reading its values reports the damage.
        alpha = dataset.read(number, window=middle)
        if np.mean((alpha > 0) & (alpha < alpha.max())) > 0.5:
            return None
    return int(number)


def data_bands(dataset: DatasetReader) -> list[int]:
    """List the numbers of the bands that are no alpha mask."""
    alpha = _alpha_of(dataset)
    return [number for number in dataset.indexes if number != alpha]


def read_masked(
    dataset: DatasetReader, bands: list[int], window: Window
) -> tuple[np.ndarray, np.ndarray]:
    """Read raw (band, y, x), and where the file's nodata, mask or alpha band calls them void."""
    try:
        raw = dataset.read(bands, window=window)
        void = (dataset.read_masks(bands, window=window) == 0).all(axis=0)
        if MaskFlags.alpha in dataset.mask_flag_enums[bands[0] - 1]:
            void[:] = False
        # GDAL applies an alpha band only to 8 and 16-bit images.
        alpha = _alpha_of(dataset)
        if alpha:
            void |= dataset.read(alpha, window=window) == 0
        return raw, void
    except RasterioError as error:
        cause = f"is damaged or truncated ({first_cause(error)})"
        # A variable's name is no path.
        file = dataset.name if is_file(dataset.name) else dataset.files[0]
        raise unreadable(file, error, cause) from error


def read_stored(dataset: DatasetReader, number: int, window: Window) -> StoredBand:
    """Read a window of one band as it is stored, with the tags that decode it."""
    (raw,), void = read_masked(dataset, [number], window)
    return StoredBand(
        raw,
        void,
        scale=dataset.scales[number - 1],
        offset=dataset.offsets[number - 1],
        unit=dataset.units[number - 1] or None,
        has_nodata_tag=dataset.nodatavals[number - 1] is not None,
    )


def channel_values(band: StoredBand) -> np.ndarray:
    """Decode a band that is no height, as float32 with NaN for voids."""
    values = with_voids(band.raw.astype(np.float64), band.void) * band.scale + band.offset
    return np.asarray(values, np.float32)


def declared_by(dataset: DatasetReader, band: int = 1) -> Declared:
    """Read the CRS and the height unit that a raster's header declares."""
    declared = Declared(z_unit=dataset.units[band - 1] or None, z_unit_source="band unit")
    if not dataset.crs:
        return declared
    try:
        return replace(declared, crs=parse_crs(dataset.crs.to_wkt(version="WKT2_2019")))
    except ProjError:
        return replace(declared, fault="has a CRS that does not place it on the Earth")


def placement(path: Path, dataset: DatasetReader) -> Affine:
    """Give the file's transform, or that of its DFC2019 sidecar."""
    if not dataset.transform.is_identity and not dataset.transform.is_degenerate:
        return dataset.transform
    sidecar = path.with_suffix(".txt")
    if not sidecar.is_file():
        cause = f"has no geotransform, and no DFC2019 sidecar {sidecar.name}"
        raise InputError(path, cause, "Georeference it, for example with `gdal_edit -a_ullr`.")
    remedy = "It must hold easting, bottom northing, size in pixels and pixel size."
    try:
        easting, bottom, size, pixel = map(float, decode(sidecar.read_bytes()).split())
    except ValueError as error:
        raise InputError(sidecar, "does not hold four numbers", remedy) from error
    if size != dataset.height or not pixel > 0:
        cause = f"gives {size:g} pixels of {pixel:g} for a raster {dataset.height} high"
        raise InputError(sidecar, cause, remedy)
    return Affine(pixel, 0, easting, 0, -pixel, bottom + size * pixel)


def with_voids(values: np.ndarray, void: np.ndarray) -> np.ndarray:
    """Put NaN where `void` is true, and in place of the usual untagged fill values."""
    untagged = ~(np.abs(values) < 1e30) | np.isin(values, (-9999, -32768, -1e6))
    return np.where(void | untagged, np.nan, values)


class Channel:
    """One band of an image."""

    def __init__(self, dataset: DatasetReader, band: int, grid: Grid) -> None:
        self._dataset = dataset
        self._band = band
        self.grid = grid
        self.may_be_classes = "int" in dataset.dtypes[band - 1] and dataset.scales[band - 1] == 1

    def read(self, window: Window) -> np.ndarray:
        """Read a window within the image, as float32 with NaN for voids."""
        return channel_values(read_stored(self._dataset, self._band, window))


class Image:
    """An ortho or a mask, as one grey band. What its header lacks is taken from `like`.

    So is its CRS, if it carries the same tag that an override `replaced` on the DSM.
    """

    def __init__(
        self, path: Path, dataset: DatasetReader, like: Grid, replaced: CRS | None
    ) -> None:
        self.path = path
        self._dataset = dataset
        if not dataset.transform.is_identity:
            own = declared_by(dataset).crs
            crs = like.crs if own is None or own == replaced else own.to_2d()
            stored = Grid(crs, dataset.transform, dataset.width, dataset.height)
            self.grid = near_in_longitude(stored, like)
            if not is_in_range(crs, *self.grid.centre):
                cause = f"its coordinates lie far outside the range of {crs.name}"
                raise InputError(path, cause, "Give it its real CRS with `gdal_edit -a_srs`.")
        elif dataset.shape == (like.height, like.width):
            self.grid = like
        else:
            cause = "has no geotransform, and differs in size from the raster it belongs to"
            remedy = f"Georeference it{for_a_table(', or leave it out of the scene table')}."
            raise InputError(path, cause, remedy)
        self.bands = data_bands(dataset)

    def read(self, window: Window) -> np.ndarray:
        """Read the mean of the bands in a window, as float32 with NaN for voids."""
        values, void = read_masked(self._dataset, self.bands, window)
        return with_voids(values.mean(axis=0, dtype=np.float64), void).astype(np.float32)

    def channels(self) -> list[Channel]:
        """List every band but alpha, which is a mask."""
        if len(self.bands) > limits.RASTER_BANDS:
            cause = f"has {len(self.bands):,} bands, past the limit of {limits.RASTER_BANDS}"
            raise InputError(self.path, cause, "Choose some with `gdal_translate -b`.")
        return [Channel(self._dataset, band, self.grid) for band in self.bands]

    def brightest(self) -> float | None:
        """Estimate the 99th percentile of the positive grey values, from a few blocks."""
        windows = list(self.grid.blocks(256))
        chosen = np.unique(np.linspace(0, len(windows) - 1, 9).astype(int))
        values = np.concatenate([self.read(windows[index]).ravel() for index in chosen])
        values = values[values > 0]
        return float(np.quantile(values, 0.99)) if len(values) else None


@contextmanager
def open_image(
    path: str | Path, role: str, like: Grid, replaced: CRS | None = None
) -> Iterator[Image]:
    """Open an ortho or a mask. `like` and `replaced` are as for `Image`."""
    with opened(Path(path), role) as dataset:
        yield Image(Path(path), dataset, like, replaced)
