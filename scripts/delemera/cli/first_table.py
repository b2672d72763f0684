"""The scene table that `init` writes, from the files that the user points to."""

import csv
import glob
import io
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from delemera.core.errors import InputError
from delemera.core.text import listed
from delemera.inputs.pairing import pair_by_name
from delemera.inputs.schema import load_schema
from delemera.inputs.sources import RASTER_SUFFIXES, find_tiles, is_file

_FIRST_COLUMNS = ("id", "dsm", "truth", "left", "right", "water")
_PAIR_COLUMNS = ("id", "dsm", "error_map", "site")
_ID_BYTES = 100


@dataclass
class FirstTable:
    """Each row's paths by column, keyed by its id. `notes` say what was left out, and why."""

    rows: dict[str, dict[str, Path]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    sites: dict[str, str] = field(default_factory=dict)

    def text(self, folder: Path) -> str:
        filled = sorted({column for row in self.rows.values() for column in row})
        first = _PAIR_COLUMNS if "error_map" in filled else _FIRST_COLUMNS
        columns = dict.fromkeys([*first, *filled, *load_schema("scenes")["properties"]])
        table = csv.DictWriter(text := io.StringIO(), list(columns), lineterminator="\n")
        table.writeheader()
        for name, row in self.rows.items():
            cells = {key: _cell(path, folder) for key, path in row.items()}
            table.writerow({"id": name, "site": self.sites.get(name, "")} | cells)
        return text.getvalue()

    def summary(self) -> list[str]:
        counts = Counter(column for row in self.rows.values() for column in row)
        lines = [f"Listed {len(self.rows)} DSM{'' if len(self.rows) == 1 else 's'}:"]
        for column, count in counts.items():
            row = next(row for row in self.rows.values() if column in row)
            files = {row[column] for row in self.rows.values() if column in row}
            example = f"{short_name(row[column])}"
            if len(files) > 1:
                owner = "" if column == "dsm" else f" for {short_name(row['dsm'])}"
                example = f"such as {example}{owner}"
            lines.append(f"  {column}: {count} of {len(self.rows)}, {example}")
        if any(column.startswith("band_") for column in counts):
            lines.append("A `band_NAME` is used by the variants that have NAME in their `inputs`.")
        return lines + self.notes


def short_name(path: Path) -> str:
    return str(Path(path.parent.name, path.name))


def _find_rasters(patterns: list[str]) -> list[Path]:
    found: list[str] = []
    for pattern in map(os.path.expanduser, patterns):
        wanted = str(Path(glob.escape(pattern), "*")) if Path(pattern).is_dir() else pattern
        matches = filter(is_file, sorted(glob.glob(wanted, recursive=True)))  # noqa: PTH207
        files = [pattern] if is_file(pattern) else list(matches)
        if not files:
            raise InputError(pattern, "matches no file", "Write it like --dsms 'dsm/*.tif'.")
        found += files
    paths = list(dict.fromkeys(Path(file).absolute() for file in found))
    # A glob such as dsm/* also matches the rasters' sidecars.
    return [path for path in paths if path.suffix.lower() in RASTER_SUFFIXES] or paths


def _scene_ids(dsms: list[Path]) -> list[str]:
    """The files' names, or where two share one, their paths below the folder that holds all."""
    names = [dsm.stem for dsm in dsms]
    if len(set(names)) < len(names):
        top = os.path.commonpath([dsm.parent for dsm in dsms])
        names = [str(dsm.relative_to(top).with_suffix("")) for dsm in dsms]
    return plain_names(names)


def plain_names(names: list[str]) -> list[str]:
    """Each made fit to name a file, and unlike the others in any case."""
    ids: dict[str, str] = {}
    for name in names:
        short = name.encode(errors="ignore")[-_ID_BYTES:].decode(errors="ignore")
        unique = plain = re.sub(r"[^\w.-]+", "_", short).strip("._-") or "scene"
        number = 1
        while unique.casefold() in ids:
            unique = f"{plain}_{(number := number + 1)}"
        ids[unique.casefold()] = unique
    return list(ids.values())


def _cell(path: Path, folder: Path) -> str:
    """Relative inside the folder, so that it can move. `./` keeps a name from being a formula."""
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    if not path.is_relative_to(folder):
        return str(path)
    cell = str(path.relative_to(folder))
    return cell if cell[0].isalnum() else f"./{cell}"


def make_first_table(patterns: list[str], truth: str | None) -> FirstTable:
    rasters, given_truth = _find_rasters(patterns), {}
    if truth is not None:
        if not rasters:
            raise InputError(truth, "is the truth of no DSM", "Give `--dsms` as well.")
        if not (tiles := find_tiles(truth := os.path.expanduser(truth))):  # noqa: PTH111
            cause = "no such file, and no cloud or raster matches it"
            raise InputError(truth, cause, "Correct `--truth`.")
        given_truth, real_tiles = {"truth": Path(truth)}, {Path(t).resolve() for t in tiles}
        rasters = [raster for raster in rasters if raster.resolve() not in real_tiles]
    pairing, table = pair_by_name(rasters), FirstTable()
    for name, dsm in zip(_scene_ids(list(pairing.layers)), pairing.layers, strict=True):
        table.rows[name] = {"dsm": dsm} | pairing.layers[dsm] | given_truth
    if pairing.left_out:
        names = ", ".join(listed([short_name(file) for file in pairing.left_out], 5))
        table.notes.append(f"Left out, because their names say that they are no DSMs: {names}.")
    return table
