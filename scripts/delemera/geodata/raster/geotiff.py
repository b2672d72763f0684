"""The GeoTIFFs that the stages write and read back, and cloud-optimised ones for users."""

import errno
import os
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from delemera.core.errors import DelemeraError
from delemera.core.files import atomic
from delemera.geodata.crs.ground import LONLAT
from delemera.geodata.raster.grid import Grid, padded
from delemera.inputs.failures import first_cause, require_sound_machine

# GDAL's default cache is 5% of the machine's memory, whatever the job was given.
os.environ.setdefault("GDAL_CACHEMAX", "256")

Blocks = Iterable[tuple[Window, np.ndarray]]


def open_raster(path: str | Path) -> Any:
    """Open a local raster for reading, with no warning if it lacks georeferencing."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        # An absolute Path keeps rasterio from reading a name such as `zip:a.tif` as a URL.
        return rasterio.open(Path(path).absolute())


def grid_of(path: Path) -> Grid:
    """Read a raster's grid from its header."""
    with open_raster(path) as raster:
        return Grid.of(raster)


def _cannot_write(path: Path, partial: Path, cause: str) -> Exception:
    """Make the error for a failed write. GDAL does not say why, so the system is asked."""
    try:
        with partial.open("ab") as stream:
            stream.write(bytes(2**22))
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return OSError(error.errno, f"Cannot write {path} ({error.strerror})")
        cause = error.strerror or cause
    return DelemeraError(f"Cannot write {path} ({cause}). Check its disk, and run again.")


def _sidecar(raster: Path) -> Path:
    """Name the file where GDAL keeps statistics, and any CRS that a GeoTIFF cannot hold."""
    return raster.with_name(f"{raster.name}.aux.xml")


def _remove_pyramids(path: Path) -> None:
    """Delete the overviews and mask that a GIS built for an earlier file, or GDAL shows them."""
    with open_raster(path) as raster:
        beside = [Path(file) for file in raster.files[1:]]
    for file in beside:
        if file.suffix.lower() in (".ovr", ".msk", ".aux", ".rrd"):
            file.unlink(missing_ok=True)
            _sidecar(file).unlink(missing_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    """Like `atomic`, for a raster with its sidecars. Gives the true cause if GDAL cannot write."""
    with atomic(path) as partial:
        _sidecar(partial).unlink(missing_ok=True)
        try:
            yield partial.absolute()
            _sidecar(path).unlink(missing_ok=True)
            if _sidecar(partial).exists():
                _sidecar(partial).replace(_sidecar(path))
        except (RasterioError, CPLE_BaseError) as error:
            require_sound_machine(path, error)
            raise _cannot_write(path, partial, first_cause(error)) from error
        finally:
            _sidecar(partial).unlink(missing_ok=True)
    _remove_pyramids(path)


def _cannot_read(path: str | Path, error: Exception, cause: str) -> DelemeraError:
    require_sound_machine(path, error)
    return DelemeraError(
        f"{path}: {cause} is damaged or truncated ({first_cause(error)}). Delete that raster if "
        "it is among the results, or else copy it again. Then run the same command."
    )


def _made(blocks: Blocks, path: Path) -> Iterator[tuple[Window, np.ndarray]]:
    """Pass blocks on, so that a failure to make one is not reported as a failure to write."""
    try:
        yield from blocks
    except (RasterioError, CPLE_BaseError) as error:
        raise _cannot_read(path, error, "a raster that it is made from") from error


def write_raster(
    path: Path, grid: Grid, blocks: Blocks, bands: Sequence[str], dtype: str = "float32"
) -> None:
    """Write (window, values) blocks. Floats have NaN for unknown; integers have no nodata."""
    is_float = dtype == "float32"
    checksums = []
    with _writing(path) as partial:
        with rasterio.open(
            partial,
            "w",
            driver="GTiff",
            width=grid.width,
            height=grid.height,
            count=len(bands),
            dtype=dtype,
            crs=grid.crs.to_wkt(),
            transform=grid.transform,
            nodata=np.nan if is_float else None,
            tiled=True,
            interleave="band",
            compress="deflate",
            zlevel=1,
            predictor=3 if is_float else 1,
            bigtiff="if_safer",
        ) as raster:
            raster.descriptions = tuple(bands)
            for window, values in _made(blocks, path):
                block = values.astype(dtype).reshape(len(bands), window.height, window.width)
                if is_float:
                    block[np.isnan(block)] = np.nan  # one bit pattern, as GDAL reads it back
                raster.write(block, window=window)
                checksums.append((window, zlib.crc32(np.ascontiguousarray(block).data)))
        # GDAL only logs a write that fails while it closes the file, so read it back.
        with open_raster(partial) as raster:
            if any(zlib.crc32(raster.read(window=w).data) != crc for w, crc in checksums):
                raise RasterioError("it does not read back whole")


def write_placeholder(path: Path) -> None:
    """Write one unknown pixel, for an output that has nothing to hold."""
    grid = Grid(LONLAT, Affine(1e-5, 0, 0, 0, -1e-5, 0), 1, 1)
    write_raster(path, grid, [(Window(0, 0, 1, 1), np.full((1, 1), np.nan))], ["placeholder"])


def is_placeholder(dataset: Any) -> bool:
    """Tell whether `write_placeholder` wrote this open raster."""
    return bool(dataset.descriptions == ("placeholder",))


def read_padded(dataset: Any, window: Window, band: int = 1) -> np.ndarray:
    """Read a window that may reach outside the raster, as float32 with NaN out there."""
    try:
        return padded(lambda inside: dataset.read(band, window=inside), dataset.shape, window)
    except RasterioError as error:
        raise _cannot_read(dataset.name, error, "this raster") from error


def copy_as_cog(draft: Path, path: Path, last: Window, threads: int = 1) -> None:
    """Copy a raster, with any overviews that it has, as a cloud-optimised GeoTIFF.

    GDAL only logs a write that fails while it closes the file. So the end of the file is read back,
    and so is `last`, the last window that has values. Blocks that are wholly void take no room.
    """
    with _writing(path) as partial, rasterio.Env(GDAL_NUM_THREADS=threads):
        rasterio.shutil.copy(
            draft.absolute(),
            partial,
            driver="COG",
            compress="deflate",
            level=2,
            sparse_ok=True,
            overview_resampling="average",
            bigtiff="if_safer",
        )
        with open_raster(draft) as wanted, open_raster(partial) as written:
            stored = [
                window
                for (row, column), window in written.block_windows(1)
                if written.get_tag_item(f"BLOCK_SIZE_{column}_{row}", "TIFF", 1)
            ]
            is_whole = wanted.tags().items() <= written.tags().items() and all(
                np.array_equal(wanted.read(window=w), written.read(window=w), equal_nan=True)
                for w in [last, *stored[-1:]]
            )
        if not is_whole:
            raise RasterioError("it does not read back whole")


def write_cog(path: Path, grid: Grid, blocks: Blocks, units: dict[str, str], scratch: Path) -> None:
    """Write blocks as a COG, which GDAL copies from a draft. `units` is by band description."""
    draft = scratch / "draft.tif"
    write_raster(draft, grid, blocks, list(units))
    with rasterio.open(draft.absolute(), "r+") as raster:
        raster.units = tuple(units.values())
    copy_as_cog(draft, path, list(grid.blocks())[-1])


def tags_of(path: Path) -> dict[str, str]:
    """Read a raster's tags. A file that is no raster has none."""
    try:
        with open_raster(path) as raster:
            return dict(raster.tags())
    except (RasterioError, UnicodeError):
        return {}
