"""A user's input as the scene table gives it: where it is, and what overrides its header."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path

CLOUD_SUFFIXES = (".las", ".laz")
RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".img", ".asc", ".jp2", ".hgt")
TEXT_SUFFIXES = (".xyz", ".txt", ".csv", ".tsv", ".pts")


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


def with_sidecars(files: list[str]) -> list[str]:
    """These files, and those beside them that change how they are read."""
    rasters = [Path(file) for file in files if Path(file).suffix.lower() in RASTER_SUFFIXES]
    sidecars = [
        sidecar
        for path in rasters
        for sidecar in (
            *(path.with_suffix(suffix) for suffix in (".txt", ".tfw", ".prj")),
            *(path.with_name(path.name + suffix) for suffix in (".aux.xml", ".msk")),
            class_raster(path),
        )
    ]
    shapefiles = [Path(file) for file in files if Path(file).suffix.lower() == ".shp"]
    sidecars += [path.with_suffix(suffix) for path in shapefiles for suffix in (".shx", ".prj")]
    return files + [str(sidecar) for sidecar in sidecars if sidecar and is_file(sidecar)]
