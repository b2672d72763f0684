"""Which files are DSMs, and which orthos, layers and error maps belong to each, by their names.

s2p writes `dsm.tif` and `confidence.tif`. CARS writes `dsm.tif`, `image.tif` (once `color.tif` or
`clr.tif`) and `performance_map.tif`. ASP writes `PREFIX-DEM.tif`, `PREFIX-DRG.tif` and more.
MicMac keeps each step of its pyramid as `Z_Num7_DeZoom2_NAME.tif`, and the last is the DSM.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from delemera.core.errors import InputError
from delemera.geodata.raster.rasters import opened
from delemera.inputs.scene_table import split_named
from delemera.inputs.sources import ARRAY_SUFFIXES, CLOUD_SUFFIXES, RASTER_SUFFIXES

Words = tuple[str, ...]
# The folder that a scene's files share, and the words that their names share.
Key = tuple[Path, Words]

DSM_WORDS = ("dsm", "dem", "mns")
_UNUSED = ""
# What a file's name adds to its DSM's, by column. Of two files for one column, the earlier wins.
_NAMES = {
    "left": "left, ortho left, left ortho, orthol, ortho, orthoimage, orthophoto, orthomosaic, "
    "drg, image, color, clr, rgb, pan",
    "right": "right, ortho right, right ortho, orthor",
    "truth": "truth, ground truth, gt, lidar",
    "water": "water, water mask",
    "band_confidence": "confidence, conf",
    "band_cost": "cost",
    "band_correlation": "correlation, ncc",
    "band_ambiguity": "ambiguity",
    "band_performance": "performance map, confidence performance map",
    "band_intersection_error": "intersectionerr",
    "band_vertical_std": "verticalstddev",
    "band_horizontal_std": "horizontalstddev",
    _UNUSED: "dtm, hillshade, shade, cmap, mask, bitmask, matchtag, msk, classif, classification, "
    "cls, filling, weights, contributing pair",
}
PHRASES = {
    tuple(phrase.split()): column
    for column, names in _NAMES.items()
    for phrase in names.split(", ")
}
_RANKS = {phrase: rank for rank, phrase in enumerate(PHRASES)}
_ASP_WORKING_FILE = re.compile(
    r"-([LRDBF]|RD|PC|[lr]Mask|GoodPixelMap|F-corrected|L-R-disp-diff|[LR]-cropped)"
    r"(_sub(_spread)?)?$"
)
# What ASP's `point2dem`, `dem_mosaic` and `geodiff` write beside a DEM, and their like.
_STATISTICS = frozenset({"count", "nmad", "stddev", "diff", "difference", "ddem", "dh"})
_MICMAC_STEP = re.compile(r"Z_Num(\d+)_DeZoom\d+_(.*)")
_MICMAC_WORKING_FILE = re.compile(r"(Correl|AutoMask)_.+_Num_\d+|Masq_.+_DeZoom\d+")
# The tiles of s2p, and the intermediate results of CARS.
_WORKING_FOLDER = re.compile(r"row_\d+_height_\d+|dump_dir|intermediate_data|depth_map")


@cache
def words_of(name: str) -> Words:
    """Split a name into lower-case words, less the `odm` that OpenDroneMap puts before most."""
    return tuple(word for word in re.findall(r"[^\W_]+", name.lower()) if word != "odm")


def _folder_phrase(folder: Path) -> Words | None:
    """What a folder such as `dsm/` or `orthos/` says that its files are."""
    for words in (words_of(folder.name), words_of(folder.name.lower().removesuffix("s"))):
        if words in PHRASES or " ".join(words) in DSM_WORDS:
            return words
    return None


def _home(file: Path) -> Path:
    return file.parent.parent if _folder_phrase(file.parent) else file.parent


def _keys_as_dsm(file: Path) -> list[Key]:
    words = words_of(file.stem)
    shorter = [words[:i] + words[i + 1 :] for i, word in enumerate(words) if word in DSM_WORDS]
    return [(_home(file), name) for name in (words, *shorter)]


def _keys_as_layer(file: Path) -> Iterator[tuple[Key, Words]]:
    """Each way to read a name as a scene's and a layer's."""
    words = words_of(file.stem)
    for start in range(len(words)):
        for stop in range(min(start + 3, len(words)), start, -1):
            if words[start:stop] in PHRASES:
                yield (_home(file), words[:start] + words[stop:]), words[start:stop]
    phrase = _folder_phrase(file.parent)
    if phrase and phrase in PHRASES:
        yield (_home(file), words), phrase


def _says_dsm(file: Path) -> bool:
    return not set(words_of(file.stem)).isdisjoint(DSM_WORDS)


def is_named_as_ortho(file: Path) -> bool:
    """Tell whether a file's name or folder says that it is an ortho, and not that it is a DSM."""
    columns = {PHRASES[phrase] for _, phrase in _keys_as_layer(file)}
    return not _says_dsm(file) and not columns.isdisjoint(("left", "right"))


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        return []


def _files_near(files: Iterable[Path]) -> Iterator[Path]:
    """Those in the same folders, and in folders beside them such as `ortho/`."""
    for home in dict.fromkeys(map(_home, files)):
        entries = _listed(home)
        yield from entries
        for folder in filter(_folder_phrase, entries):
            yield from _listed(folder)


def _can_fill(file: Path, column: str) -> bool:
    clouds = CLOUD_SUFFIXES if column == "truth" else ()
    return file.suffix.lower() in (*RASTER_SUFFIXES, ".png", *clouds)


def _working_files(files: list[Path]) -> Iterator[Path]:
    """Find what a photogrammetry tool writes on its way to a DSM, or beside it."""
    asp_runs = {f.parent / f.stem.removesuffix("-DEM") for f in files if f.stem.endswith("-DEM")}
    micmac_runs = defaultdict[tuple[Path, str], list[tuple[int, Path]]](list)
    for file in files:
        prefix = _ASP_WORKING_FILE.sub("", file.stem)
        if (
            (prefix != file.stem and file.parent / prefix in asp_runs)
            or any(map(_WORKING_FOLDER.fullmatch, file.parent.parts))
            or _MICMAC_WORKING_FILE.fullmatch(file.stem)
            or not _STATISTICS.isdisjoint(words_of(file.stem))
        ):
            yield file
        if step := _MICMAC_STEP.fullmatch(file.stem):
            micmac_runs[file.parent, step[2]].append((int(step[1]), file))
    for steps in micmac_runs.values():
        yield from (file for _, file in sorted(steps)[:-1])


def pair_by_name(given: list[Path]) -> dict[Path, dict[str, Path]]:
    """Find each DSM's files, by column. A file is a DSM unless it is named as another's layer."""
    working = set(_working_files(given))
    finished = [file for file in given if file not in working] or given
    owners: defaultdict[Key, list[Path]] = defaultdict(list)
    for file in finished:
        for key in _keys_as_dsm(file):
            owners[key].append(file)

    claims = [
        (phrase, layer, dsm)
        for layer in dict.fromkeys([*finished, *_files_near(finished)])
        for key, phrase in _keys_as_layer(layer)
        for dsm in owners.get(key, [])
        if dsm != layer and _can_fill(layer, PHRASES[phrase])
    ]
    layers = {layer for _, layer, _ in claims}
    in_use = {phrase for phrase, _, _ in claims}
    with_layers = {dsm for _, _, dsm in claims}

    def is_dsm(file: Path) -> bool:
        """An ortho whose DSM is missing is still named like the others."""
        is_like_layers = any(phrase in in_use for _, phrase in _keys_as_layer(file))
        return file not in layers and (_says_dsm(file) or file in with_layers or not is_like_layers)

    rows: dict[Path, dict[str, Path]] = {file: {} for file in finished if is_dsm(file)}
    for phrase, layer, dsm in sorted(claims, key=lambda claim: _RANKS[claim[0]]):
        column = PHRASES[phrase]
        row = rows.get(dsm)
        if row is not None and column != _UNUSED and layer not in row.values():
            row.setdefault(column, layer)
    return rows


_SUFFIXES = (*RASTER_SUFFIXES, ".png", *ARRAY_SUFFIXES, ".h5", ".hdf5")
_OWN_NAMES = {
    "dsm": (*DSM_WORDS, "height", "input"),
    "error_map": ("error map", "abs error", "errormap", "error", "err", "label", "target"),
}
_COLUMNS = {phrase: _UNUSED if key == "truth" else key for phrase, key in PHRASES.items()}
_COLUMNS |= {tuple(name.split()): key for key, names in _OWN_NAMES.items() for name in names}
_COLUMNS |= {(*phrase[:-1], f"{phrase[-1]}s"): column for phrase, column in _COLUMNS.items()}


@dataclass
class PairFolder:
    """`rows` has each pair's files by column, under its folders and its name."""

    rows: dict[tuple[str, ...], dict[str, Path]] = field(default_factory=dict)
    left_out: list[Path] = field(default_factory=list)

    def splits(self) -> dict[tuple[str, ...], str]:
        """Read each row's split from its folders, such as train/ and val/, or from its name."""
        splits = {}
        for name in self.rows:
            words = [*name[:-1], *words_of(name[-1])] if name else []
            if split := next(filter(None, map(split_named, words)), None):
                splits[name] = split
        return splits if len(set(splits.values())) > 1 else {}

    def sites(self) -> dict[tuple[str, ...], str]:
        """Give each row's first folder that names no split, if those are enough to split by."""
        places = {name: [f for f in name[:-1] if not split_named(f)] for name in self.rows}
        folders = {name: own[0] for name, own in places.items() if own}
        counts = Counter(folders.values())
        is_useful = len(folders) == len(self.rows) and 3 <= len(counts) < len(folders)
        return folders if is_useful else {}


def _last_phrase(words: Words, column: str | None) -> tuple[str | None, Words]:
    """The column that a name ends nearest to, and the name without that. `column` is any known."""
    for stop in range(len(words), 0, -1):
        for start in range(max(stop - 3, 0), stop):
            found = _COLUMNS.get(words[start:stop])
            if found is not None and column in (None, found):
                return found, words[:start] + words[stop:]
    return column, words


def _read_name(file: Path, root: Path) -> tuple[str, tuple[str, ...]]:
    """A file's column, and what it shares with the rest of its pair."""
    folders = []
    column = None
    for folder in file.relative_to(root).parts[:-1]:
        if words_of(folder) in _COLUMNS:
            column = _COLUMNS[words_of(folder)]
        else:
            folders.append(folder)
    column, words = _last_phrase(words_of(file.stem), column)
    # The error map of `a_dsm.tif` may be `a_dsm_error.tif`.
    name = "_".join(word for word in words if word not in DSM_WORDS)
    return "dsm" if column is None else column, (*folders, *filter(None, [name]))


def _holds_several(file: Path) -> bool:
    """Tell whether a file holds several arrays, which may be both of a pair."""
    if file.suffix.lower() not in (".h5", ".hdf5"):
        return file.suffix.lower() == ".npz"
    with suppress(InputError), opened(file, "dsm", may_hold_variables=True) as dataset:
        return not dataset.count
    return False


def find_pairs(root: Path) -> PairFolder:
    """Match the DSMs under a folder with their error maps and layers, by name."""
    if not root.is_dir():
        raise InputError(root, "is no folder", "Give `--pairs` the folder that holds the pairs.")
    pair_folder = PairFolder()
    rows = defaultdict[tuple[str, ...], dict[str, Path]](dict)
    for file in sorted(root.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(root).parts)
        if is_hidden or file.suffix.lower() not in _SUFFIXES:
            continue
        column, name = _read_name(file, root)
        if not column:
            pair_folder.left_out.append(file)
        elif (first := rows[name].setdefault(column, file)) != file:
            # A PNG beside a raster or an array is its preview.
            kept, spare = sorted((first, file), key=lambda path: path.suffix.lower() == ".png")
            rows[name][column] = kept
            pair_folder.left_out.append(spare)
    for name, row in rows.items():
        if "dsm" in row and "error_map" not in row and _holds_several(row["dsm"]):
            row["error_map"] = row["dsm"]
        if {"dsm", "error_map"} <= row.keys():
            pair_folder.rows[name] = row
        else:
            pair_folder.left_out += row.values()
    if not pair_folder.rows:
        cause = "holds no DSM with an error map of the same name"
        remedy = "Name them like dsm/a.tif and error/a.tif, or a_dsm.npy and a_error.npy."
        raise InputError(root, cause, remedy)
    return pair_folder
