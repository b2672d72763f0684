"""A scene table whose every row is to be predicted, and what is told of each row."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NoReturn, Protocol, TypeVar
from warnings import catch_warnings

import torch

from delemera.core.errors import DelemeraError, InputError, list_problems
from delemera.core.files import FilePath, write_table
from delemera.core.text import listed
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import open_heights
from delemera.inputs.scene_table import Scene, read_scene_table
from delemera.inputs.sources import is_file, names_a_table
from delemera.model.folder import Model
from delemera.prediction.maps import write_maps
from delemera.prediction.open_dsm import candidate_of
from delemera.prediction.products import ErrorMap, Product
from delemera.project.init import table_of_files

Dsms = FilePath | Sequence[FilePath]
R = TypeVar("R")
_SMALL_PIXELS = 2**21
_MOST_THREADS = 4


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
        self.path = path
        self._name = str(path) if len(paths) == 1 else "these files"
        self.sites = table.sites
        self.warnings = table.warnings
        self.scenes = [rows[name] for name in sorted(rows)]

    @property
    def files(self) -> list[str]:
        """All that no output may replace."""
        masks = [mask for scene in self.scenes for mask in (scene.water, scene.exclude) if mask]
        rasters = [file for scene in self.scenes for file in scene.rasters]
        truths = [site.path for site in self.sites.values()]
        return [str(self.path), *rasters, *masks, *truths, *self._error_maps]

    def readable_grids(self, glance: bool) -> dict[str, Grid]:
        """Without the DSMs that cannot be read. Predicting those says why."""
        grids = {}
        for scene in self.scenes:
            with suppress(InputError), open_heights(scene.dsm.path, scene.dsm, glance) as dsm:
                dsm.require_surface()
                grids[scene.id] = dsm.grid
        return grids

    def give_up(self, what: str, reasons: Iterable[str]) -> NoReturn:
        raise list_problems(f"No DSM in {self._name} could be {what}:", listed(list(reasons)))


class TablePredictor:
    """A model that reads `others` takes each row's companions from the other rows."""

    def __init__(self, model: Model, table: DsmTable) -> None:
        self.model = model
        # Each is read through once, so that a damaged DSM spoils no other row.
        grids = table.readable_grids(glance=False) if model.fitted.reads_others else {}
        is_small = all(grid.width * grid.height <= _SMALL_PIXELS for grid in grids.values())
        is_plain = model.predictor.device.type == "cpu" and not model.fitted.user_code
        # Most of such a row's time goes to its companions, where torch's own threads are idle.
        self._threads = torch.get_num_threads() if grids and is_small and is_plain else 1
        self._candidates = [
            candidate_of(scene.id, scene.dsm, grids[scene.id])
            for scene in table.scenes
            if scene.id in grids
        ]

    def each(self, work: Callable[[Scene], R], scenes: Iterable[Scene]) -> Iterator[R]:
        """In order. Small DSMs are worked on side by side, each on one core."""
        if self._threads == 1:
            yield from map(work, scenes)
            return
        caller = copy_context()
        pool = ThreadPoolExecutor(min(self._threads, _MOST_THREADS))
        torch.set_num_threads(1)
        # The readers' own filters of warnings are not safe among threads.
        with catch_warnings(action="ignore"):
            try:
                yield from pool.map(lambda scene: caller.copy().run(work, scene), scenes)
            finally:
                pool.shutdown(cancel_futures=True)
                torch.set_num_threads(self._threads)

    def write_map(self, scene: Scene, output: Path, product: Product | None = None) -> list[str]:
        """Returns the warnings. A row that cannot be read raises InputError."""
        warnings: list[str] = []
        others = [candidate for candidate in self._candidates if candidate.name != scene.id]
        outputs = {output: product or ErrorMap(self.model)}
        write_maps(self.model, scene, outputs, warnings.append, others=others)
        return warnings


_DECIMALS = 6


class DsmRow(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def reason(self) -> str: ...

    @property
    def warnings(self) -> list[str]: ...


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
