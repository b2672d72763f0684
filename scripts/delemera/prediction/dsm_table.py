"""A scene table whose every row is to be predicted, and what is told of each row."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn, Protocol

from delemera.cluster.pool import Pool
from delemera.core.errors import DelemeraError, InputError, list_problems
from delemera.core.files import FilePath, is_same_file, paths_of, write_table
from delemera.core.text import listed, name_some
from delemera.inputs.scene_table import Scene, read_scene_table
from delemera.inputs.sources import is_file, names_a_table
from delemera.prediction.outputs import files_of
from delemera.project.listing import table_of_files
from delemera.stack.links import REACH_METRES
from delemera.stack.registration import Survey

logger = logging.getLogger(__name__)

Dsms = FilePath | Sequence[FilePath]
_STACK_COLUMNS = ("id", "water", "exclude", "align_dx", "align_dy")


class DsmTable:
    """A command's rows. `scenes` are sorted by id, so the table's order changes nothing."""

    def __init__(self, given: Dsms) -> None:
        """Read a scene table, or pair DSM files with their orthos by name."""
        paths = paths_of(given)
        if not paths:
            raise DelemeraError("No DSM was given. Name a scene table, or some DSM files.")
        path = Path(paths[0])
        if len(paths) > 1 or not names_a_table(path):
            table = table_of_files(paths)
        elif is_file(path):
            table = read_scene_table(path)
        else:
            remedy = "Name a CSV file with the columns `id` and `dsm`."
            raise InputError(path, "is not a file that you can read", remedy)
        # A pair's site has no truth to score against.
        pairs = {name: replace(pair.scene, site="") for name, pair in table.pairs.items()}
        rows = table.scenes | table.without_truth | pairs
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
        """The files that no output may replace."""
        truths = [site.path for site in self.sites.values()]
        error_maps = [pair.error_map.path for pair in self._table.pairs.values()]
        return [str(self.path), *files_of(self.scenes), *truths, *error_maps]

    def pin(self, reference: str) -> None:
        """Keep the DSM in this file in place, if it is one of them, so that others move to it."""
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

    def give_up(self, what: str, reasons: Mapping[str, InputError | str]) -> NoReturn:
        """Raise the error that no DSM could be `what`, such as "fused". `reasons` are by id."""
        raise list_problems(f"No DSM in {self._name} could be {what}:", reasons_of(reasons))


class DsmRow(Protocol):
    """A row of a command's results. It has a `reason` if it was skipped."""

    @property
    def id(self) -> str: ...

    @property
    def reason(self) -> str: ...

    @property
    def warnings(self) -> list[str]: ...


def reasons_of(skipped: Mapping[str, InputError | str]) -> list[str]:
    """List why each id was skipped. A long list ends in a count."""
    return listed([f"{name}: {skipped[name]}" for name in sorted(skipped)])


def row_warnings(rows: Sequence[DsmRow]) -> list[str]:
    """List the rows' skips, and then their warnings. One that many rows have is told once."""
    skips = [f"{row.id} was skipped: {row.reason}" for row in rows if row.reason]
    return list(dict.fromkeys([*skips, *(warning for row in rows for warning in row.warnings)]))


def _cell(value: object, decimals: int = 6) -> object:
    if isinstance(value, list):
        return " | ".join(value)
    return round(value, decimals) if isinstance(value, float) else value


def write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write rows as CSV, with numbers rounded and lists joined by vertical bars."""
    cells = ({column: _cell(value) for column, value in row.items()} for row in rows)
    write_table(path, list(rows[0]), cells)
