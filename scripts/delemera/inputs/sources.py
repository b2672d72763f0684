"""A user's input as the scene table gives it: where it is, and what overrides its header."""

import glob
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

CLOUD_SUFFIXES = (".las", ".laz")
RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".img", ".asc", ".jp2", ".hgt")
TEXT_SUFFIXES = (".xyz", ".txt", ".csv", ".tsv", ".pts")
_TIFF_SUFFIXES = (".tif", ".tiff")
_TIFF_SIDECARS = (".tfw", ".tifw", ".tiffw", ".wld", ".tab", ".prj", ".aux")
_WITHOUT_SIDECARS = (*CLOUD_SUFFIXES, *TEXT_SUFFIXES, ".geojson", ".json", ".fgb", ".kml")


@dataclass(frozen=True)
class Source:
    """`role` is the table's column, and the prefix of its override columns."""

    role: str
    path: str
    crs: str | None = None
    z_unit: str | None = None
    nodata: float | None = None


def is_file(path: str | Path) -> bool:
    """Whether this user can read it. Unlike Path.is_file, a closed folder does not raise."""
    return os.access(path, os.R_OK) and Path(path).is_file()


def _is_folder(path: Path) -> bool:
    return os.access(path, os.R_OK | os.X_OK) and path.is_dir()


def find_tiles(truth: str) -> list[str]:
    """The files that a file name, a folder or a glob stands for, in a fixed order."""
    path = Path(truth)
    if not truth or is_file(path):
        return [truth] if truth else []
    found = path.iterdir() if _is_folder(path) else _matches(path)
    files = sorted(file for file in found if file.is_file() and not file.name.startswith("."))
    # A delivery holds clouds beside their previews and notes: take the best kind alone.
    for suffixes in (CLOUD_SUFFIXES, RASTER_SUFFIXES, TEXT_SUFFIXES[:1], TEXT_SUFFIXES):
        tiles = [file for file in files if file.suffix.lower() in suffixes]
        classes = {class_raster(tile) for tile in tiles}
        if tiles:
            return [str(tile) for tile in tiles if tile not in classes]
    return []


def _matches(pattern: Path) -> list[Path]:
    # Brackets in the name of a folder that exists are text, not a pattern.
    root = next(filter(_is_folder, pattern.parents), Path(pattern.anchor))
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return [root / name for name in names]


def class_raster(path: Path) -> Path | None:
    """The DFC2019 land-cover raster that belongs to an `X_DSM.tif`."""
    if not path.stem.endswith("_DSM"):
        return None
    return path.with_name(f"{path.stem.removesuffix('DSM')}CLS{path.suffix}")


def _listed_by_gdal(path: Path) -> list[Path]:
    import rasterio

    try:
        with warnings.catch_warnings(action="ignore"), rasterio.open(path.absolute()) as dataset:
            return [Path(file) for file in dataset.files[1:] if not file.endswith(".ovr")]
    except (rasterio.errors.RasterioError, UnicodeError):
        return []  # Its job says why. Once it is mended, the longer list reruns that job.


def _beside(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return [path.with_suffix(case) for suffix in suffixes for case in (suffix, suffix.upper())]


def _sidecars(path: Path) -> list[Path]:
    suffix = path.suffix.lower()
    if suffix in _WITHOUT_SIDECARS or not is_file(path):
        return []
    if suffix == ".shp":
        return _beside(path, (".shx", ".prj"))
    dfc2019 = [path.with_suffix(".txt"), *filter(None, [class_raster(path)])]
    if suffix not in _TIFF_SUFFIXES:
        return [*dfc2019, *_listed_by_gdal(path)]
    # GeoTIFFs come by the thousand, and opening each would hold up the start of every run.
    appended = [path.with_name(path.name + ending) for ending in (".aux.xml", ".aux", ".msk")]
    return [*dfc2019, *appended, *_beside(path, _TIFF_SIDECARS)]


def with_sidecars(files: list[str]) -> list[str]:
    """These files, and all others that GDAL reads for them, such as headers and a VRT's sources."""
    found = list(files)
    seen = {os.path.realpath(file) for file in files}
    for file in found:
        for sidecar in filter(is_file, _sidecars(Path(file))):
            if (real := os.path.realpath(sidecar)) not in seen:
                seen.add(real)
                found.append(str(sidecar))
    return found
