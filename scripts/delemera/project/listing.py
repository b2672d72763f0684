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

import numpy as np

from delemera.core.errors import InputError, list_problems
from delemera.core.text import listed
from delemera.dataset.bands import ORTHOS
from delemera.geodata.crs.scene_grid import require_overlap
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import GLANCE, HeightRaster, open_heights
from delemera.geodata.raster.rasters import declared_by, open_image, opened
from delemera.inputs.scene_table import Scene, SceneTable, load_schema
from delemera.inputs.sources import Source, find_tiles, has_raster_suffix, is_file, is_sidecar
from delemera.project.pairing import pair_by_name, words_of
from delemera.stack.copies import is_copy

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
        """Give the table as CSV, with every optional column, for a project in `folder`."""
        filled = sorted({column for row in self.rows.values() for column in row})
        first = _PAIR_COLUMNS if "error_map" in filled else _FIRST_COLUMNS
        columns = dict.fromkeys([*first, *filled, *load_schema("scenes")["properties"]])
        text = io.StringIO()
        table = csv.DictWriter(text, list(columns), lineterminator="\n")
        table.writeheader()
        for name, row in self.rows.items():
            cells = {key: _cell(path, folder) for key, path in row.items()}
            cells |= {"site": self.sites.get(name, ""), "split": self.splits.get(name, "")}
            table.writerow({"id": name} | cells)
        return text.getvalue()

    def summary(self) -> list[str]:
        """Say how many rows fill each column, with an example, and what was left out."""
        counts = Counter(column for row in self.rows.values() for column in row)
        lines = [f"Listed {len(self.rows)} DSM{'' if len(self.rows) == 1 else 's'}:"]
        for column, count in counts.items():
            row = next(row for row in self.rows.values() if column in row)
            files = {row[column] for row in self.rows.values() if column in row}
            example = _short_name(row[column])
            if len(files) > 1:
                owner = "" if column == "dsm" else f" for {_short_name(row['dsm'])}"
                example = f"such as {example}{owner}"
            lines.append(f"  {column}: {count} of {len(self.rows)}, {example}")
        if any(column.startswith("band_") for column in counts):
            lines.append("A `band_NAME` is used by the variants that have NAME in their `inputs`.")
        return lines + self.notes

    def note_left_out(self, files: list[Path], why: str) -> None:
        """Note the files, if there are any, that no row names."""
        if files:
            names = ", ".join(listed([_short_name(file) for file in files], 5))
            self.notes.append(f"Left out, because {why}: {names}.")


def _short_name(path: Path) -> str:
    return str(Path(path.parent.name, path.name))


def _matches(pattern: str) -> list[Path]:
    """List the files of a folder or a glob, less the previews and notes that suffixes reveal."""
    wanted = str(Path(glob.escape(pattern), "*")) if Path(pattern).is_dir() else pattern
    files = list(map(Path, filter(is_file, sorted(glob.glob(wanted, recursive=True)))))  # noqa: PTH207
    if not files:
        raise InputError(pattern, "matches no file", "Write it like --dsms 'dsm/*.tif'.")
    return list(filter(has_raster_suffix, files)) or files


def _find_rasters(patterns: list[str]) -> list[Path]:
    """Expand the patterns. A named file is kept whatever its suffix, unless it is a sidecar."""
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
    """Make each name fit to name a file, and unique even if case is ignored."""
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
    """Spell a path, relative inside the folder so that it can move. `./` prevents a formula."""
    path = path.parent.resolve() / path.name
    folder = folder.resolve()
    if not path.is_relative_to(folder):
        return str(path)
    cell = str(path.relative_to(folder))
    return cell if cell[0].isalnum() else f"./{cell}"


def _is_named_after(file: Path, other: Path) -> bool:
    """Tell whether a name derives from another: dsm.original.tif or res4/dsm.tif from dsm.tif."""
    words = words_of(file.stem)
    theirs = words_of(other.stem)
    if words == theirs:
        return len(file.parts) > len(other.parts) or file.parent == other.parent
    return file.parent == other.parent and set(theirs) < set(words)


def _is_coarser_level(grid: Grid, other: Grid, least_factor: float = 1.4) -> bool:
    pixel = abs(grid.transform.a)
    apart = np.abs(np.subtract(grid.centre, other.centre)).max()
    is_coarser = pixel > least_factor * abs(other.transform.a)
    return bool(grid.crs == other.crs and is_coarser and apart <= 2 * pixel)


def _is_copy(dsm: HeightRaster, other: Path) -> bool:
    """Compare two DSMs where the first is fullest. One of them may have its holes filled."""
    window = dsm.fullest_window()
    with open_heights(other, Source("dsm", str(other)), GLANCE) as original:
        return is_copy(dsm.read(window), original.read(window))


def _why_left_out(dsm: HeightRaster, kept: dict[Path, Grid]) -> str | None:
    if why := dsm.why_no_heights():
        return why
    namesakes = [other for other in kept if _is_named_after(dsm.path, other)]
    for other in namesakes:
        if _is_coarser_level(dsm.grid, kept[other]):
            return f"is a coarser level of {other}"
    copied = (other for other in namesakes if kept[other] == dsm.grid and _is_copy(dsm, other))
    return next((f"is a copy of {other}" for other in copied), None)


def _look_alikes(files: list[Path]) -> dict[Path, str]:
    """Find the files that are named like DSMs but hold no heights or repeat one, and say why."""
    reasons = {}
    kept: dict[Path, Grid] = {}
    for file in sorted(files, key=lambda file: (len(file.parts), len(file.name))):
        # One that cannot be read stays, so that `check` can say why.
        with suppress(InputError), open_heights(file, Source("dsm", str(file)), GLANCE) as dsm:
            if why := _why_left_out(dsm, kept):
                reasons[file] = why
            else:
                kept[file] = dsm.grid
    return reasons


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
    layers = pair_by_name(rasters)
    reasons = _look_alikes(list(layers)) if reads else {}
    notes = [f"Left out: {_as_typed(file)} {why}." for file, why in reasons.items()]
    table = FirstTable(notes=listed(notes, 8))
    dsms = [dsm for dsm in layers if dsm not in reasons]
    for name, dsm in zip(_scene_ids(dsms), dsms, strict=True):
        table.rows[name] = {"dsm": dsm} | layers[dsm] | given_truth
    used = {*layers, *(file for row in layers.values() for file in row.values())}
    unused = [raster for raster in rasters if raster not in used]
    table.note_left_out(unused, "their names say that they are no finished DSMs")
    _unpair_misfits(table)
    return table


def grid_in_header(path: Path) -> Grid | None:
    """Read a raster's grid without its values. None if it is unreadable or has no CRS."""
    with suppress(InputError), opened(path, "dsm") as dataset:
        if crs := declared_by(dataset).crs:
            return Grid(crs.to_2d(), dataset.transform, dataset.width, dataset.height)
    return None


def _unpair_misfits(table: FirstTable) -> None:
    """Drop images that are not on their DSM. A `left.tif` may be the sensor's own, on no map."""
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
    """List DSMs as `init` would, without any truth. The stack's survey judges their values."""
    first = make_first_table(patterns, None, reads=False)
    if not first.rows:
        raise list_problems("None of these files is a DSM:", first.notes)
    table = SceneTable(warnings=first.notes)
    for name, row in first.rows.items():
        files = {column: str(_as_typed(path)) for column, path in row.items()}
        dsm = Source("dsm", files["dsm"])
        orthos = {side: files[side] for side in ORTHOS if side in files}
        bands = {c.removeprefix("band_"): f for c, f in files.items() if c.startswith("band_")}
        table.without_truth[name] = Scene(name, "", dsm, orthos, files.get("water"), bands=bands)
    return table


def _as_typed(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
