"""A user's input as the scene table gives it: where it is, and what overrides its header."""

import glob
import hashlib
import os
import re
import warnings
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from delemera.core.errors import InputError
from delemera.core.files import Row, write_table
from delemera.core.spelling import for_a_table, spelt, spelt_with_place

CLOUD_SUFFIXES = (".las", ".laz")
RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".img", ".asc", ".jp2", ".hgt")
ARRAY_SUFFIXES = (".npy", ".npz")
TEXT_SUFFIXES = (".xyz", ".txt", ".csv", ".tsv", ".pts")
_VECTOR_SUFFIXES = (
    *(".geojson", ".json", ".geojsonl", ".shp", ".gpkg", ".fgb", ".kml", ".kmz", ".gml"),
    *(".gpx", ".dxf", ".sqlite", ".tab", ".mif", ".parquet", ".geoparquet"),
)
_RARER_RASTER_SUFFIXES = (
    ".bil",
    ".bsq",
    ".bip",
    ".flt",
    ".dem",
    ".dt1",
    ".dt2",
    ".nc",
    ".sdat",
    ".rst",
)
ARCHIVE_SUFFIXES = (".zip", ".7z", ".rar", ".tar", ".gz", ".tgz", ".bz2", ".xz")
_PLAIN_IMAGE_SUFFIXES = (".tif", ".tiff", ".png")
_IMAGE_SIDECARS = (".tfw", ".tifw", ".tiffw", ".pgw", ".pngw", ".wld", ".tab", ".prj", ".aux")
_WITHOUT_SIDECARS = (
    *CLOUD_SUFFIXES,
    *TEXT_SUFFIXES,
    *ARRAY_SUFFIXES,
    ".geojson",
    ".json",
    ".fgb",
    ".kml",
)
_BEST_KIND_FIRST = CLOUD_SUFFIXES, RASTER_SUFFIXES, (".xyz",), _RARER_RASTER_SUFFIXES, TEXT_SUFFIXES
# The site of the chips of a pair that names none.
PAIRS_SITE = "pairs"


@dataclass(frozen=True)
class Source:
    """An input and its overrides. `role` is its column, such as `dsm`, and prefixes `dsm_crs`."""

    role: str
    path: str
    crs: str | None = None
    z_unit: str | None = None
    nodata: float | None = None
    band: str | None = None

    def override(self, key: str) -> str:
        """Name the column or flag that sets its `crs`, `z_unit`, `nodata` or `band`."""
        return spelt(f"{self.role}_{key}")


def is_file(path: str | Path) -> bool:
    """Tell whether this user can read a file. Unlike Path.is_file, a closed folder is no error."""
    return os.access(path, os.R_OK) and Path(path).is_file()


def is_cloud(path: str) -> bool:
    """Tell by its name whether a file holds points, as LAS or as text."""
    return Path(path).suffix.lower() in CLOUD_SUFFIXES + TEXT_SUFFIXES


def is_vector_file(path: str | Path) -> bool:
    """Tell whether a path is a readable file with a vector format's suffix."""
    return Path(path).suffix.lower() in _VECTOR_SUFFIXES and is_file(path)


def _is_folder(path: Path) -> bool:
    return os.access(path, os.R_OK | os.X_OK) and path.is_dir()


def _files_of(path: Path) -> list[Path]:
    paths = path.iterdir() if _is_folder(path) else _matches(path)
    return sorted(file for file in paths if file.is_file() and not file.name.startswith("."))


def find_tiles(truth: str) -> list[str]:
    """List the files that a file name, a folder or a glob stands for, in a fixed order."""
    path = Path(truth)
    if not truth or is_file(path):
        return [truth] if truth else []
    files = _files_of(path)
    # A glob that ends in a suffix takes that kind, even one that is unknown here.
    named = () if _is_folder(path) or not path.suffix else (path.suffix.lower(),)
    # A delivery holds clouds beside their previews and notes: take the best kind alone.
    for suffixes in (*_BEST_KIND_FIRST, named):
        tiles = [file for file in files if file.suffix.lower() in suffixes]
        classes = {class_raster(tile) for tile in tiles}
        if tiles:
            return [str(tile) for tile in tiles if tile not in classes]
    return []


def packed(path: str | Path, role: str) -> InputError:
    """Make the error for an input that is an archive, or lies in one."""
    remedy = f"Unpack it, and name the files themselves in {spelt(role)}."
    return InputError(path, "is an archive, or lies in one", remedy)


def not_found(path: str | Path, role: str) -> InputError:
    """Make the error that says why there is no file to read at `path`."""
    text = str(path)
    if re.search(r"/vsi(zip|tar|gzip|7z|rar)/|(^|/)(zip|tar):/|\.(zip|tar|7z)[/!]", text):
        return packed(path, role)
    if re.search(r"^/vsi\w+/|(^|/)(https?|s3|gs|az|ftp):/", text):
        return InputError(
            path, "is not a local file", f"Download it, and name the copy in {spelt(role)}."
        )
    if re.search(r"(^|/)(NETCDF|HDF5):", text, re.IGNORECASE):
        remedy = f"Name the file alone, and its variable in {spelt('dsm_band')}"
        remedy += for_a_table(" or `truth_band`") + "."
        return InputError(path, "is GDAL's name for a variable, and no file", remedy)
    if _is_folder(Path(path)):
        return InputError(path, "is a folder", f"Name one file in {spelt(role)}.")
    hint = for_a_table("; a relative path starts at the table")
    remedy = f"Correct {spelt_with_place(role)}{hint}."
    return InputError(path, "no such file, or no permission to read it", remedy)


def require_tiles(source: Source) -> list[str]:
    """List a source's tiles, or raise an error that says why there are none."""
    tiles = find_tiles(source.path)
    others = [] if tiles else _files_of(Path(source.path))
    for file in map(Path, tiles or others):
        # GDAL reads a zipped SRTM tile as it is.
        if file.suffix.lower() in ARCHIVE_SUFFIXES and ".hgt" not in file.suffixes:
            raise packed(file, source.role)
    if tiles:
        return tiles
    if others or _is_folder(Path(source.path)):
        suffixes = ", ".join(sorted({file.suffix or file.name for file in others})[:10])
        cause = f"holds no file with the suffix of a cloud or raster (it has {suffixes or 'none'})"
        remedy = "Name the tiles in `truth` with a glob, such as `lidar/*.grd` or `lidar/**/*.laz`."
        raise InputError(source.path, cause, remedy)
    raise not_found(source.path, source.role)


def _matches(pattern: Path) -> list[Path]:
    # Brackets in the name of a folder that exists are text, not a pattern.
    root = next(filter(_is_folder, pattern.parents), Path(pattern.anchor))
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return [root / name for name in names]


def class_raster(path: Path) -> Path | None:
    """Name the DFC2019 land-cover raster that belongs to an `X_DSM.tif`."""
    if not path.stem.endswith("_DSM"):
        return None
    return path.with_name(f"{path.stem.removesuffix('DSM')}CLS{path.suffix}")


def _listed_by_gdal(path: Path) -> list[Path]:
    import rasterio

    try:
        with warnings.catch_warnings(action="ignore"), rasterio.open(path.absolute()) as dataset:
            files = [Path(file) for file in dataset.files[1:] if not file.endswith(".ovr")]
    except (rasterio.errors.RasterioError, UnicodeError):
        return []  # Its job says why. Once it is mended, the longer list reruns that job.
    # Named as the user names the raster, so that they stay the same when the project moves.
    folder = path.absolute().parent
    return [path.parent / f.relative_to(folder) if f.is_relative_to(folder) else f for f in files]


def _beside(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return [path.with_suffix(case) for suffix in suffixes for case in (suffix, suffix.upper())]


def _sidecars(path: Path) -> list[Path]:
    suffix = path.suffix.lower()
    if suffix in _WITHOUT_SIDECARS or not is_file(path):
        return []
    if suffix == ".shp":
        return _beside(path, (".shx", ".prj"))
    dfc2019 = [path.with_suffix(".txt"), *filter(None, [class_raster(path)])]
    if suffix not in _PLAIN_IMAGE_SUFFIXES:
        return [*dfc2019, *_listed_by_gdal(path)]
    # These come by the thousand, and opening each would hold up the start of every run.
    appended = [path.with_name(path.name + ending) for ending in (".aux.xml", ".aux", ".msk")]
    return [*dfc2019, *appended, *_beside(path, _IMAGE_SIDECARS)]


def _may_have_sidecars(files: list[str]) -> list[str]:
    """Drop images with no sidecar. Among many, listing a folder beats a search for each."""
    if len(files) < 1000:
        return files
    paths = list(map(Path, files))
    stems: Counter[tuple[Path, str]] = Counter()
    for folder in filter(_is_folder, {path.parent for path in paths}):
        stems.update((folder, entry.name.partition(".")[0]) for entry in os.scandir(folder))

    def is_alone(path: Path) -> bool:
        is_plain = path.suffix.lower() in _PLAIN_IMAGE_SUFFIXES and not class_raster(path)
        return is_plain and stems[path.parent, path.name.partition(".")[0]] == 1

    return [file for file, path in zip(files, paths, strict=True) if not is_alone(path)]


def with_sidecars(files: list[str]) -> list[str]:
    """List these files and all that GDAL reads for them, such as headers and a VRT's sources."""
    all_files = list(files)
    waiting = list(_may_have_sidecars(files))
    seen = {os.path.realpath(file) for file in files}
    for file in waiting:
        for sidecar in filter(is_file, _sidecars(Path(file))):
            real = os.path.realpath(sidecar)
            if real not in seen:
                seen.add(real)
                all_files.append(str(sidecar))
                waiting.append(str(sidecar))
    return all_files


def _row(path: str) -> Row:
    if not is_file(path):
        return {"path": path}
    with Path(path).open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
        return {"path": path, "bytes": stream.tell(), "sha256": checksum}


def write_checksums(output: Path, files: list[str]) -> None:
    """Tabulate the sizes and SHA-256 of files and their sidecars. An absent one has neither."""
    write_table(output, ("path", "bytes", "sha256"), map(_row, sorted(set(with_sidecars(files)))))


def has_raster_suffix(path: Path) -> bool:
    """Tell by its name whether a file is a raster."""
    return path.suffix.lower() in (*RASTER_SUFFIXES, *_RARER_RASTER_SUFFIXES)


def is_sidecar(path: Path, among: Container[Path]) -> bool:
    """Tell whether a file only describes a raster, as a shell's dsm/* also names such files."""
    suffix = path.suffix.lower()
    if (suffix and path.with_suffix("") in among) or path.name.lower().endswith(".aux.xml"):
        return True
    is_dfc2019 = suffix == ".txt" and path.with_suffix(".tif") in among
    return is_dfc2019 or suffix in (*_IMAGE_SIDECARS, ".hdr", ".stx", ".sgrd", ".rdc", ".qml")


def names_a_table(path: Path) -> bool:
    """Tell whether an argument is a scene table, and not a DSM or a folder or glob of them."""
    is_raster = has_raster_suffix(path) or path.suffix.lower() in ARRAY_SUFFIXES
    return not (is_raster or path.is_dir() or (set(str(path)) & set("*?") and not is_file(path)))
