"""A scene table whose every row is to be predicted, and what is told of each row."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NoReturn, Protocol

from delemera.cluster.pool import Pool
from delemera.core.errors import DelemeraError, InputError, list_problems
from delemera.core.files import FilePath, is_same_file, write_table
from delemera.core.text import listed, name_some
from delemera.inputs.scene_table import Scene, read_scene_table
from delemera.inputs.sources import is_file, names_a_table
from delemera.project.listing import table_of_files
from delemera.stack.links import REACH_METRES
from delemera.stack.registration import Survey

logger = logging.getLogger(__name__)

Dsms = FilePath | Sequence[FilePath]
_STACK_COLUMNS = ("id", "water", "exclude", "align_dx", "align_dy")


class DsmTable:
    """`scenes` are in the order of their ids, so that sorting the table changes nothing."""

    def __init__(self, given: Dsms) -> None:
        """From a scene table, or from DSM files, which are paired with their orthos by name."""
        paths = [given] if isinstance(given, str | PathLike) else list(given)
        if not paths:
            raise DelemeraError("No DSM was given. Name a scene table, or some DSM files.")
        path = Path(paths[0])
        if len(paths) > 1 or not names_a_table(path):
            table = table_of_files([os.fspath(file) for file in paths])
        elif is_file(path):
            table = read_scene_table(path)
        else:
            remedy = "Name a CSV file with the columns `id` and `dsm`."
            raise InputError(path, "is not a file that you can read", remedy)
        # A pair's site has no truth to score against.
        pairs = {name: replace(pair.scene, site="") for name, pair in table.pairs.items()}
        rows = table.scenes | table.without_truth | pairs
        self._error_maps = [pair.error_map.path for pair in table.pairs.values()]
        self._table = table
        self.path = path
        self._name = str(path) if len(paths) == 1 else "these files"
        self.sites = table.sites
        self.warnings = table.warnings
        self.scenes = [rows[name] for name in sorted(rows)]

    @property
    def by_id(self) -> dict[str, Scene]:
        return {scene.id: scene for scene in self.scenes}

    @property
    def files(self) -> list[str]:
        """All that no output may replace."""
        masks = [mask for scene in self.scenes for mask in (scene.water, scene.exclude) if mask]
        rasters = [file for scene in self.scenes for file in scene.rasters]
        truths = [site.path for site in self.sites.values()]
        return [str(self.path), *rasters, *masks, *truths, *self._error_maps]

    def pin(self, reference: str) -> None:
        """If this file is one of the DSMs, let it stay in place, and the others move to it."""
        self.scenes = [
            replace(scene, known_shift=scene.known_shift or (0.0, 0.0))
            if is_same_file(scene.dsm.path, reference)
            else scene
            for scene in self.scenes
        ]

    def tell_of_unread(self, read: Collection[str] = ()) -> None:
        """Name the filled columns that neither the stack nor a model, which reads `read`, uses."""
        unread = [
            column
            for column in self._table.filled_columns
            if column not in (*_STACK_COLUMNS, *read) and not column.startswith("dsm")
        ]
        told = "\n".join(self.warnings)
        # These could be expected to change the result. The others belong to other commands.
        odd = [
            column for column in unread if column in ("align_remove", *self._table.ignored_columns)
        ]
        self.warnings += [
            f"{self.path}: column `{column}` is ignored."
            + (" Tilts are always removed, and no rotation or scale." * (column == "align_remove"))
            for column in odd
            if f"`{column}` is ignored" not in told
        ]
        usual = [f"`{column}`" for column in unread if column not in odd]
        if usual:
            logger.info("Not read from %s: %s.", self.path, name_some(usual, len(usual)))

    def surveyed(
        self, pool: Pool, exclude: FilePath | None = None, reach: float = REACH_METRES
    ) -> Survey:
        """Survey every row's DSM. `exclude` is a mask of ground that changed."""
        survey = Survey.of(self.scenes, pool, os.fspath(exclude) if exclude else None, reach)
        self.warnings += survey.warnings
        return survey

    def give_up(self, what: str, reasons: Iterable[str]) -> NoReturn:
        raise list_problems(f"No DSM in {self._name} could be {what}:", listed(list(reasons)))


_DECIMALS = 6


class DsmRow(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def reason(self) -> str: ...

    @property
    def warnings(self) -> list[str]: ...


def reasons_of(skipped: Mapping[str, InputError]) -> list[str]:
    return [f"{name}: {skipped[name]}" for name in sorted(skipped)]


def row_warnings(rows: Sequence[DsmRow]) -> list[str]:
    """Skips come first. A model's own warnings come with every DSM, and are told once."""
    skips = [f"{row.id} was skipped: {row.reason}" for row in rows if row.reason]
    return list(dict.fromkeys([*skips, *(warning for row in rows for warning in row.warnings)]))


def _cell(value: object) -> object:
    if isinstance(value, list):
        return " | ".join(value)
    return round(value, _DECIMALS) if isinstance(value, float) else value


def write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    cells = ({column: _cell(value) for column, value in row.items()} for row in rows)
    write_table(path, list(rows[0]), cells)
