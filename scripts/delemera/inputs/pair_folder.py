"""The rows that a folder of ready-made pairs stands for, by the names of its files and folders."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from delemera.core.errors import InputError
from delemera.inputs.pairing import DSM_WORDS, PHRASES, Words, words_of
from delemera.inputs.sources import ARRAY_SUFFIXES, RASTER_SUFFIXES

_SUFFIXES = (*RASTER_SUFFIXES, ".png", *ARRAY_SUFFIXES)
_OWN_NAMES = {
    "dsm": (*DSM_WORDS, "height", "input"),
    "error_map": ("error map", "abs error", "errormap", "error", "err", "label", "target"),
}
_COLUMNS = {phrase: column for phrase, column in PHRASES.items() if column != "truth"}
_COLUMNS |= dict.fromkeys((phrase for phrase in PHRASES if phrase not in _COLUMNS), "")
_COLUMNS |= {tuple(name.split()): key for key, names in _OWN_NAMES.items() for name in names}
_COLUMNS |= {(*phrase[:-1], f"{phrase[-1]}s"): column for phrase, column in _COLUMNS.items()}


@dataclass
class PairFolder:
    """`rows` has each pair's files by column, under its folders and its name."""

    rows: dict[tuple[str, ...], dict[str, Path]] = field(default_factory=dict)
    left_out: list[Path] = field(default_factory=list)

    def sites(self) -> dict[tuple[str, ...], str]:
        """The first folder of each row, if those are enough to split by."""
        folders = {name: name[0] for name in self.rows if len(name) > 1}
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
    folders, column = [], None
    for folder in file.relative_to(root).parts[:-1]:
        if words_of(folder) in _COLUMNS:
            column = _COLUMNS[words_of(folder)]
        else:
            folders.append(folder)
    column, words = _last_phrase(words_of(file.stem), column)
    # The error map of `a_dsm.tif` may be `a_dsm_error.tif`.
    name = "_".join(word for word in words if word not in DSM_WORDS)
    return "dsm" if column is None else column, (*folders, *filter(None, [name]))


def find_pairs(root: Path) -> PairFolder:
    if not root.is_dir():
        raise InputError(root, "is no folder", "Give `--pairs` the folder that holds the pairs.")
    found, rows = PairFolder(), defaultdict[tuple[str, ...], dict[str, Path]](dict)
    for file in sorted(root.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(root).parts)
        if is_hidden or file.suffix.lower() not in _SUFFIXES:
            continue
        column, name = _read_name(file, root)
        if not column:
            found.left_out.append(file)
        elif (first := rows[name].setdefault(column, file)) != file:
            # A PNG beside a raster or an array is its preview.
            kept, spare = sorted((first, file), key=lambda path: path.suffix.lower() == ".png")
            rows[name][column] = kept
            found.left_out.append(spare)
    for name, row in rows.items():
        if "dsm" in row and "error_map" not in row and row["dsm"].suffix.lower() == ".npz":
            row["error_map"] = row["dsm"]
        if {"dsm", "error_map"} <= row.keys():
            found.rows[name] = row
        else:
            found.left_out += row.values()
    if not found.rows:
        cause = "holds no DSM with an error map of the same name"
        remedy = "Name them like dsm/a.tif and error/a.tif, or a_dsm.npy and a_error.npy."
        raise InputError(root, cause, remedy)
    return found
