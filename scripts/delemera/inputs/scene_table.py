"""The scene table, however a spreadsheet saved it: a row per DSM, and the sites of their truths."""

import csv
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml
from jsonschema import Draft202012Validator

from delemera.config import CONFIG_FOLDER
from delemera.core import limits
from delemera.core.errors import InputError, list_problems
from delemera.core.records import digest
from delemera.core.spelling import BAND_COLUMN, PREDICTION_COLUMN, band_name
from delemera.core.text import decode, nearest, plain_number
from delemera.inputs.sources import PAIRS_SITE, Source

_ROWS_ABOVE_HEADER = 20
_PATH_COLUMNS = ("dsm", "truth", "error_map", "left", "right", "water", "exclude", "classes")
_NUMBER_COLUMNS = (
    "dsm_nodata",
    "truth_nodata",
    "error_map_nodata",
    "dsm_pixel_size",
    "align_dx",
    "align_dy",
)
# What R, pandas, databases and spreadsheets write for an empty cell.
_EMPTY_WORDS = frozenset({"NA", "N/A", "n/a", "#N/A", "NULL", "null", "<NA>", "nan", "NaN", "-"})
_NAME_BYTES = 120
_SPLIT_WORDS = {
    "train": "train training",
    "validation": "val valid validate validation dev",
    "test": "test testing",
}
# As a spreadsheet writes them, with a point or a comma between the thousands.
_GROUPED_FILL = r"-?(9[.,]999|99[.,]999|999[.,]999|32[.,]76[78]|65[.,]535)"
_RASTERS = (BAND_COLUMN, PREDICTION_COLUMN)
# The chip store's own arrays and coordinates, and the inputs that a variant can name.
_TAKEN_BAND_NAMES = frozenset(
    {"dsm", "left", "right", "others", "error", "valid", "water", "counted", "scene", "site"}
    | {"split", "block", "row", "column", "pixel_size", "chip", "x", "y"}
    | {"box_west", "box_south", "box_east", "box_north"}
)


@dataclass(frozen=True)
class Scene:
    """One row's DSM, and the files and settings that go with it."""

    id: str
    site: str
    dsm: Source
    orthos: dict[str, str] = field(default_factory=dict)
    water: str | None = None
    exclude: str | None = None
    known_shift: tuple[float, float] | None = None
    # What alignment removes from this scene, in place of `align.remove`.
    remove: tuple[str, ...] | None = None
    # The path in each `band_NAME` column, by NAME.
    bands: dict[str, str] = field(default_factory=dict)
    # In metres, for a DSM with no georeferencing.
    pixel_size: float | None = None
    # Land cover, for the accuracy report. It changes no other result.
    classes: str | None = field(default=None, repr=False)

    @property
    def rasters(self) -> list[str]:
        """The files that a network's inputs come from."""
        return [self.dsm.path, *self.orthos.values(), *self.bands.values()]


@dataclass(frozen=True)
class Pair:
    """A scene that brings its own error map. Its site may be empty."""

    scene: Scene
    error_map: Source
    ignores_place: bool = False
    split: str = ""

    @property
    def files(self) -> list[str]:
        """Every raster and mask that the pair is made from."""
        masks = filter(None, [self.scene.water, self.scene.exclude])
        return [*self.scene.rasters, self.error_map.path, *masks]


@dataclass
class SceneTable:
    """`scenes` and `pairs` train. Those `without_truth` have no site, and are only predicted."""

    scenes: dict[str, Scene] = field(default_factory=dict)
    sites: dict[str, Source] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    without_truth: dict[str, Scene] = field(default_factory=dict)
    ignored_columns: list[str] = field(default_factory=list, compare=False)
    pairs: dict[str, Pair] = field(default_factory=dict)
    filled_columns: list[str] = field(default_factory=list, compare=False, repr=False)

    @property
    def site_of(self) -> dict[str, str]:
        """The site of every row that trains, by its id."""
        pairs = {name: pair.scene.site or PAIRS_SITE for name, pair in self.pairs.items()}
        return {name: scene.site for name, scene in self.scenes.items()} | pairs

    def largest_loose_side(self, chip_size: int) -> int:
        """Give the side, in pixels, up to which a georeferenced pair is not split by ground.

        Blocks of ground would cut up a pair that is hardly larger than a chip. Beside rows that
        are split by ground, it must be split that way all the same.
        """
        return 0 if self.scenes else 2 * chip_size - 1


@cache
def load_schema(name: str) -> dict[str, Any]:
    """Read `config/NAME.schema.yaml`."""
    text = (CONFIG_FOLDER / f"{name}.schema.yaml").read_text(encoding="utf-8")
    schema: dict[str, Any] = yaml.safe_load(text)
    return schema


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.replace("\u200b", "").strip() for cell in cells]


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.lower())


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > limits.TABLE_BYTES:
            cause = f"is over the limit of {limits.TABLE_BYTES // 2**20} MB for a table"
            raise InputError(path, cause, "Check that `scenes` names the scene table.")
        content = path.read_bytes()
    except OSError as error:
        remedy = "`scenes` is taken from the working folder; check it."
        raise InputError(path, f"cannot be read ({error.strerror})", remedy) from error
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(path, "is a workbook", "Save the sheet as CSV.")
    return decode(content)


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    for delimiter in ",;\t|":
        for line, cells in islice(_records(text, delimiter), _ROWS_ABOVE_HEADER):
            names = [_column_name(cell) for cell in cells]
            if {"id", "dsm"} <= set(names):
                return delimiter, line, names
    cause = "has no header row with the columns id, dsm"
    raise InputError(path, cause, "Add one; docs/inputs.md lists the columns.")


def _read_rows(path: Path) -> dict[int, dict[str, str]]:
    """Read each row's filled cells by column name, keyed by line number. All stay text."""
    text = _read_text(path)
    known = load_schema("scenes")["properties"]
    rows: dict[int, dict[str, str]] = {}
    try:
        delimiter, header_line, names = _find_header(path, text)
        used = [name for name in names if name in known or name.startswith(_RASTERS)]
        doubled = [name for name in used if used.count(name) > 1]
        if doubled:
            raise InputError(path, f"has two columns named `{doubled[0]}`", "Remove one.")
        for line, cells in _records(text, delimiter):
            is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[1:])
            if line <= header_line or is_comment or [_column_name(c) for c in cells] == names:
                continue
            if any(cells[len(names) :]):
                cause = f"line {line} has more cells than the header"
                raise InputError(path, cause, f"Put quotes around a cell that holds {delimiter!r}.")
            row = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
            if row:
                rows[line] = row
            if len(rows) > limits.TABLE_ROWS:
                cause = f"has more than the limit of {limits.TABLE_ROWS:,} rows"
                raise InputError(path, cause, "Split it into several runs.")
    except csv.Error as error:
        raise InputError(path, f"is not a table ({error})", "Save it as CSV.") from error
    return rows


def _locate(cell: str, folder: Path) -> str:
    path = folder / os.path.expanduser(cell)  # noqa: PTH111 (Path.expanduser raises on `~x`)
    if "\\" in cell and not os.path.lexists(path):
        path = folder / PureWindowsPath(cell).as_posix()
    return str(path)


def _located(row: dict[str, str], folder: Path) -> dict[str, str]:
    return row | {key: _locate(row[key], folder) for key in row if is_path_column(key)}


def _tidied(row: dict[str, str]) -> dict[str, str]:
    """Drop the cells that stand for nothing, and put numbers in plain characters."""
    tidy = {}
    for column, cell in row.items():
        is_meant = column == "id" or (column.endswith("_nodata") and cell.lower() == "nan")
        if is_meant or cell not in _EMPTY_WORDS:
            tidy[column] = plain_number(cell) if column in _NUMBER_COLUMNS else cell
        if column.endswith("_nodata") and re.fullmatch(_GROUPED_FILL, tidy.get(column, "")):
            tidy[column] = re.sub("[.,]", "", tidy[column])
        if column.endswith("_crs") and re.fullmatch(r"\d+[.,]0+", cell):
            tidy[column] = cell.rstrip("0")[:-1]  # pandas writes 32617.0 in a column with gaps.
    return tidy


def _number(row: dict[str, str], column: str) -> float | None:
    return float(row[column].replace(",", ".")) if column in row else None


def _source(role: str, row: dict[str, str]) -> Source:
    return Source(
        role,
        row.get(role, ""),
        row.get(f"{role}_crs"),
        row.get(f"{role}_z_unit"),
        _number(row, f"{role}_nodata"),
        row.get(f"{role}_band"),
    )


def _scene(row: dict[str, str]) -> Scene:
    dx = _number(row, "align_dx")
    dy = _number(row, "align_dy")
    removed = re.findall("tilt|rotation|scale", row.get("align_remove", "").lower())
    return Scene(
        row["id"],
        site=row["site"] if "truth" in row else "",
        dsm=_source("dsm", row),
        orthos={side: row[side] for side in ("left", "right") if side in row},
        water=row.get("water"),
        exclude=row.get("exclude"),
        known_shift=None if dx is None or dy is None else (dx, dy),
        remove=tuple(sorted(set(removed))) if "align_remove" in row else None,
        bands={band_name(key): row[key] for key in sorted(row) if key.startswith(_RASTERS)},
        pixel_size=_number(row, "dsm_pixel_size"),
        classes=row.get("classes"),
    )


def split_named(word: str) -> str | None:
    """Give the split that a word means, as people spell it in a table or a folder's name."""
    word = re.sub(r"[\s_-]*(set|data|split)$", "", word.lower())
    return next((name for name, words in _SPLIT_WORDS.items() if word in words.split()), None)


def _pair(scene: Scene, row: dict[str, str]) -> Pair:
    ignores_place = row.get("dsm_crs", "").lower() == "none"
    dsm = replace(scene.dsm, crs=None) if ignores_place else scene.dsm
    scene = replace(scene, site=row.get("site", ""), dsm=dsm)
    split = split_named(row.get("split", "")) or ""
    return Pair(scene, _source("error_map", row), ignores_place, split)


def _band_problems(columns: list[str]) -> list[str]:
    problems = []
    for column in columns:
        name = column.removeprefix(BAND_COLUMN)
        if name in _TAKEN_BAND_NAMES:
            problems.append(
                f"column `{column}`: delemera uses the name `{name}` itself; rename the column, "
                f"for example to `{BAND_COLUMN}my_{name}`"
            )
        elif not re.fullmatch("[a-z][a-z0-9_]{0,63}", name):
            problems.append(
                f"column `{column}`: a band's name must be a plain word, as in `band_cost`; use "
                "at most 64 of a to z, digits and underscores, and start with a letter"
            )
    return problems


def _schema_problems(row: dict[str, str]) -> Iterator[str]:
    """Describe each cell of a row that is missing, or does not match the schema's pattern."""
    for error in Draft202012Validator(load_schema("scenes")).iter_errors(row):
        rule: Any = error.validator_value
        if error.validator == "required":
            yield from (f"`{key}` is empty; fill it in" for key in rule if key not in row)
        elif error.validator == "dependentRequired":
            for key, (other,) in rule.items():
                if key in row and other not in row:
                    yield f"`{key}` needs `{other}`, which is empty"
        else:
            column: Any = error.schema
            yield f"`{error.path[0]}`: {error.instance!r} must be {column['description']}"


def _row_problems(row: dict[str, str]) -> list[str]:
    problems = list(dict.fromkeys(_schema_problems(row)))
    if "error_map" in row and "truth" in row:
        problems.append("`error_map` takes the place of `truth`, and the row has both; clear one")
    if "error_map" in row and (moves := sorted(row.keys() & {"align_dx", "align_remove"})):
        problems.append(f"an `error_map` is taken as it is, so `{moves[0]}` cannot apply; clear it")
    if "split" in row and "error_map" in row and not split_named(row["split"]):
        problems.append(f"`split`: {row['split']!r} must be train, validation or test")
    for column in ("id", "site"):
        name = row.get(column, "")
        if re.search(r"^\.|[/\\{}\x00-\x1f]", name) or len(name.encode()) > _NAME_BYTES:
            problems.append(
                f"{column} {name!r} cannot name a file in the results folder; use at most "
                f"{_NAME_BYTES} bytes, no slash, brace or control character, and no leading dot"
            )
    return problems


def _default_site_name(truth: str, taken: set[str]) -> str:
    parts = [part for part in Path(truth).parts if not re.search(r"[*?]", part)]
    stem = Path(parts[-1]).stem if parts else ""
    name = re.sub(r"[^\w.-]+", "_", stem).strip("._")[:30] or "site"
    return f"{name}_{digest(truth)[:6]}" if name.lower() in taken else name


def _join_site(known: Source, truth: Source) -> Source:
    """Add a row's overrides to its site's. Raises ValueError on a conflict."""
    for key in ("crs", "z_unit", "nodata", "band"):
        old = getattr(known, key)
        new = getattr(truth, key)
        if old is not None and new is not None and str(old).lower() != str(new).lower():
            raise ValueError(f"truth_{key} is {new}, but {old} on another row with the same truth")
        known = replace(known, **{key: new if old is None else old})
    return known


def _assign_sites(rows: dict[int, dict[str, str]], table: SceneTable) -> list[str]:
    """Fill `table.sites` and each row's `site`."""
    problems = []
    real = {path: os.path.realpath(path) for path in {r["truth"] for r in rows.values()}}
    site_of = {real[r["truth"]]: r["site"] for r in reversed(rows.values()) if "site" in r}
    taken = {row["site"].lower() for row in rows.values() if "site" in row}
    for line, row in rows.items():
        truth = _source("truth", row)
        if "site" not in row and real[truth.path] not in site_of:
            site_of[real[truth.path]] = name = _default_site_name(truth.path, taken)
            taken.add(name.lower())
        site = row.setdefault("site", site_of[real[truth.path]])
        known = table.sites.get(site, truth)
        if real[known.path] != real[truth.path]:
            problems.append(
                f"line {line}: site `{site}` has two truths, {known.path} and {truth.path}; "
                "give each its own site, or name both with a folder or glob"
            )
        try:
            table.sites[site] = _join_site(known, truth)
        except ValueError as conflict:
            problems.append(f"line {line}: {conflict}; make them agree")
    return problems


def is_path_column(column: str) -> bool:
    """Tell whether a column's cells name files."""
    return column in _PATH_COLUMNS or column.startswith(_RASTERS)


def located_rows(path: Path) -> list[dict[str, str]]:
    """Read a valid table's rows as they were typed, with every path made absolute."""
    rows = map(_tidied, _read_rows(path).values())
    return [_located(row, path.absolute().parent) for row in rows if "id" in row]


def read_scene_table(path: Path) -> SceneTable:
    """Read and check a scene table, and raise all its problems at once. No raster is opened."""
    known = list(load_schema("scenes")["properties"])
    rows = _read_rows(path)
    others = sorted({column for row in rows.values() for column in row} - set(known))
    band_columns = [column for column in others if column.startswith(_RASTERS)]
    table = SceneTable(ignored_columns=[c for c in others if c and c not in band_columns])
    for column in table.ignored_columns:
        meant = nearest(column, known, cutoff=0.8)
        if meant:
            table.warnings.append(f"{path}: column `{column}` is ignored. Did you mean `{meant}`?")
    rows = {line: tidy for line, row in rows.items() if (tidy := _tidied(row)).keys() & known}
    if not rows:
        remedy = "Add a row for each stereo DSM, or remove `scenes` from the config for the demo."
        raise InputError(path, "lists no scene", remedy)

    table.filled_columns = sorted({column for row in rows.values() for column in row if column})
    problems = _band_problems(band_columns)
    first_line = dict[str, int]()
    for line, row in rows.items():
        problems += [f"line {line}: {problem}" for problem in _row_problems(row)]
        # Ids name files, and some file systems ignore case.
        if "id" in row and (first := first_line.setdefault(row["id"].casefold(), line)) != line:
            problems.append(f"line {line}: id `{row['id']}` is already on line {first}; rename one")
        rows[line] = _located(row, path.parent)
    with_truth = {line: row for line, row in rows.items() if "truth" in row}
    problems = problems or _assign_sites(with_truth, table)
    if problems:
        raise list_problems(f"{path} is not valid (docs/inputs.md lists the columns):", problems)

    if any("split" in row for row in with_truth.values()):
        table.warnings.append(
            f"{path}: `split` holds only for rows with an `error_map`. Rows with a `truth` are "
            "split by ground; to test on some of them, name them in `hold_out`."
        )
    for row in rows.values():
        scene = _scene(row)
        if "error_map" in row:
            table.pairs[scene.id] = _pair(scene, row)
            continue
        (table.scenes if scene.site else table.without_truth)[scene.id] = scene
        if row.get("site") in table.sites and not scene.site:
            table.warnings.append(
                f"{path}: scene `{row['id']}` names site `{row['site']}` but no `truth`, so it is "
                "predicted and not trained on. To train on it, repeat the site's `truth` there."
            )
    return table
