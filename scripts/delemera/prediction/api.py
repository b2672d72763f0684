"""`delemera.predict`, which is also the command."""

import logging
import os
import re
from os import PathLike
from pathlib import Path

from rasterio.errors import RasterioError

from delemera.core.errors import DelemeraError, InputError
from delemera.geodata.raster.geotiff import open_raster
from delemera.inputs.sources import Source
from delemera.model.folder import load_model
from delemera.prediction.rate import FORMAT_TAG, TILE_SIZE, rate_dsm

logger = logging.getLogger(__name__)
FilePath = str | PathLike[str]
_SMALLEST_TILE = 16
# The readers' remedies speak of the scene table, whose columns are these arguments.
_TABLE_TALK = re.compile(
    r"; a relative path starts at the table|, or remove its row|, or leave it empty"
    r"|, or leave it out of the scene table| in the scene table"
)


def _is_a_prediction(path: Path) -> bool:
    try:
        with open_raster(path) as raster:
            return FORMAT_TAG in raster.tags()
    except (RasterioError, UnicodeError):
        return False


def _require_free(output: Path, inputs: list[str]) -> None:
    """Only an earlier prediction is replaced, so that a slip of the hand loses no data."""
    remedy = "Name a new file for the output."
    folder = next(filter(os.path.exists, output.absolute().parents))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(output, f"{folder} is not a folder that you can write in", remedy)
    if not output.exists():
        return
    if not output.is_file():
        raise InputError(output, "is a folder or a device", remedy)
    if any(os.access(file, os.F_OK) and output.samefile(file) for file in inputs):
        raise InputError(output, "is also an input, which would be lost", remedy)
    if output.stat().st_size and not _is_a_prediction(output):
        cause = "exists, and is not an earlier prediction"
        raise InputError(output, cause, "Remove it, or name a new file for the output.")


def predict(
    model: FilePath,
    dsm: FilePath,
    output: FilePath,
    *,
    left: FilePath | None = None,
    right: FilePath | None = None,
    water: FilePath | None = None,
    dsm_crs: str | None = None,
    dsm_z_unit: str | None = None,
    dsm_nodata: float | None = None,
    tile_size: int = TILE_SIZE,
) -> list[str]:
    """Rate `dsm` with the model in a folder, as a cloud-optimised GeoTIFF on the DSM's grid.

    Band 1 is the median absolute error in metres, and band 2 a bound that holds 90% of the time.
    Other arguments mean what the scene table's columns do. `tile_size`, in pixels, sets the memory
    used and not the result. Returns the warnings, which are also logged and kept in the file's
    tags. Bad input raises `DelemeraError`. docs/prediction.md has the rest.
    """
    if tile_size < _SMALLEST_TILE:
        raise DelemeraError(f"`tile_size` is {tile_size}. Make it {_SMALLEST_TILE} or more.")
    source = Source("dsm", os.fspath(dsm), dsm_crs, dsm_z_unit, dsm_nodata)
    given = {"left": left, "right": right, "water": water}
    files = {role: os.fspath(path) for role, path in given.items() if path is not None}
    warnings: list[str] = []

    def warn(warning: str) -> None:
        warnings.append(warning)
        logger.warning("Warning: %s", warning)

    try:
        _require_free(Path(output), [source.path, *files.values()])
        mask = files.pop("water", None)
        rate_dsm(load_model(model), source, files, mask, Path(output), warn, tile_size)
    except InputError as error:
        path, cause, remedy = error.args
        raise InputError(path, cause, _TABLE_TALK.sub("", remedy)) from error.__cause__
    return warnings
