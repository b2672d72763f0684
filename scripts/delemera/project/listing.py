"""The rows of a scene table, from the files that a user names. `init` and the commands share it."""

import csv
import glob
import io
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from delemera.core.errors import InputError, list_problems
from delemera.core.text import listed
from delemera.dataset.bands import ORTHOS
from delemera.geodata.crs.scene_grid import require_overlap
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.rasters import declared_by, open_image, opened
from delemera.inputs.scene_table import Scene, SceneTable, load_schema
from delemera.inputs.sources import (
    Source,
    find_tiles,
    has_raster_suffix,
    is_file,
    is_sidecar,
)
from delemera.project.look_alikes import no_dsms_among
from delemera.project.pairing import pair_by_name

_FIRST_COLUMNS = ("id", "dsm", "truth", "left", "right", "water")
_PAIR_COLUMNS = ("id", "dsm", "error_map", "site", "split")
_ID_BYTES = 100


@dataclass
class FirstTable:
    """Each row's paths by column, keyed by its id. `notes` say what was left out, and why."""

    rows: dict[str, dict[str, Path]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    sites: dict[str, str] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)

    def text(self, folder: Path) -> str:
        filled = sorted({column for row in self.rows.values() for column in row})
        first = _PAIR_COLUMNS if "error_map" in filled else _FIRST_COLUMNS
        columns = dict.fromkeys([*first, *filled, *load_schema("scenes")["properties"]])
        text = io.StringIO()
        table = csv.DictWriter(text, list(columns), lineterminator="\n")
        table.writeheader()
        for name, row in self.rows.items():
            cells = {key: _cell(path, folder) for key, path in row.items()}
            table.writerow(
                {"id": name, "site": self.sites.get(name, ""), "split": self.splits.get(name, "")}
                | cells
            )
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


def _matches(pattern: str) -> list[Path]:
    """A folder or a glob such as dsm/* also holds previews and notes, which its suffixes tell."""
    wanted = str(Path(glob.escape(pattern), "*")) if Path(pattern).is_dir() else pattern
    files = list(map(Path, filter(is_file, sorted(glob.glob(wanted, recursive=True)))))  # noqa: PTH207
    if not files:
        raise InputError(pattern, "matches no file", "Write it like --dsms 'dsm/*.tif'.")
    return list(filter(has_raster_suffix, files)) or files


def _find_rasters(patterns: list[str]) -> list[Path]:
    """A file that is named is kept whatever its suffix, unless it is part of another."""
    found = []
    for pattern in map(os.path.expanduser, patterns):
        found += [Path(pattern)] if is_file(pattern) else _matches(pattern)
    paths = dict.fromkeys(file.absolute() for file in found)
    return [path for path in paths if not is_sidecar(path, paths.keys())]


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
    path = path.parent.resolve() / path.name
    folder = folder.resolve()
    if not path.is_relative_to(folder):
        return str(path)
    cell = str(path.relative_to(folder))
    return cell if cell[0].isalnum() else f"./{cell}"


def make_first_table(patterns: list[str], truth: str | None, reads: bool = True) -> FirstTable:
    """List the DSMs by their names. With `reads`, look at their values too."""
    rasters = _find_rasters(patterns)
    given_truth = {}
    if truth is not None:
        if not rasters:
            raise InputError(truth, "is the truth of no DSM", "Give `--dsms` as well.")
        truth = os.path.expanduser(truth)  # noqa: PTH111
        tiles = find_tiles(truth)
        if not tiles:
            cause = "no such file, and no cloud or raster matches it"
            raise InputError(truth, cause, "Correct `--truth`.")
        given_truth = {"truth": Path(truth)}
        real_tiles = {Path(t).resolve() for t in tiles}
        rasters = [raster for raster in rasters if raster.resolve() not in real_tiles]
    pairing = pair_by_name(rasters)
    table = FirstTable()
    doubts = no_dsms_among(list(pairing.layers)) if reads else {}
    table.notes += listed(
        [f"Left out: {_as_typed(file)} {why}." for file, why in doubts.items()], 8
    )
    pairing.layers = {dsm: row for dsm, row in pairing.layers.items() if dsm not in doubts}
    for name, dsm in zip(_scene_ids(list(pairing.layers)), pairing.layers, strict=True):
        table.rows[name] = {"dsm": dsm} | pairing.layers[dsm] | given_truth
    if pairing.left_out:
        names = ", ".join(listed([short_name(file) for file in pairing.left_out], 5))
        table.notes.append(
            f"Left out, because their names say that they are no finished DSMs: {names}."
        )
    return table


def grid_in_header(path: Path) -> Grid | None:
    with suppress(InputError), opened(path, "dsm") as dataset:
        crs = declared_by(dataset).crs
        if crs:
            return Grid(crs.to_2d(), dataset.transform, dataset.width, dataset.height)
    return None


def unpair_misfits(table: FirstTable) -> None:
    """A `left.tif` beside a DSM may be the sensor's own image, which lies on no map."""
    misfits = []
    for row in table.rows.values():
        columns = [column for column in row if column not in ("dsm", "truth")]
        if not columns or (grid := grid_in_header(row["dsm"])) is None:
            continue
        for column in columns:
            try:
                with open_image(row[column], column, grid) as image:
                    require_overlap(str(row[column]), column, image.grid, grid)
            except InputError as error:
                misfits.append(f"Not paired: {row.pop(column)} {error.args[1]}.")
    table.notes += listed(misfits, 3)


def table_of_files(patterns: list[str]) -> SceneTable:
    """As `init` would list them, without any truth. The stack's survey judges their values."""
    first = make_first_table(patterns, None, reads=False)
    unpair_misfits(first)
    if not first.rows:
        raise list_problems("None of these files is a DSM:", first.notes)
    table = SceneTable(warnings=first.notes)
    for name, row in first.rows.items():
        files = {column: str(_as_typed(path)) for column, path in row.items()}
        table.without_truth[name] = Scene(
            name,
            "",
            Source("dsm", files["dsm"]),
            {side: files[side] for side in ORTHOS if side in files},
            files.get("water"),
            bands={c.removeprefix("band_"): f for c, f in files.items() if c.startswith("band_")},
        )
    return table


def _as_typed(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
