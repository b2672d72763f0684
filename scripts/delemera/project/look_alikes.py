"""Rasters in a photogrammetry tool's folder that pass for DSMs by name, and are none or not new."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from delemera.core.errors import InputError
from delemera.dataset.copies import is_resampled_copy
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import open_heights
from delemera.inputs.sources import Source
from delemera.project.pairing import words_of

_COARSER = 1.4
_MOST_COMPARED = 8


def _is_named_after(file: Path, other: Path) -> bool:
    """As dsm.original.tif, or as res4/dsm/dsm.tif, is after dsm/dsm.tif."""
    words = words_of(file.stem)
    theirs = words_of(other.stem)
    if words == theirs:
        return len(file.parts) > len(other.parts)
    return file.parent == other.parent and set(theirs) < set(words)


def _is_coarser_level(grid: Grid, other: Grid) -> bool:
    pixel = abs(grid.transform.a)
    apart = np.abs(np.subtract(grid.centre, other.centre)).max()
    is_coarser = pixel > _COARSER * abs(other.transform.a)
    return bool(grid.crs == other.crs and is_coarser and apart <= 2 * pixel)


def no_dsms_among(files: list[Path]) -> dict[Path, str]:
    """Why each is left out. One that cannot be read stays, so that `check` can say why."""
    doubts = {}
    grids: dict[Path, Grid] = {}
    by_grid = defaultdict[Grid, list[tuple[Path, np.ndarray]]](list)
    for file in sorted(files, key=lambda file: (len(file.parts), len(file.name))):
        with suppress(InputError), open_heights(file, Source("dsm", str(file)), glance=True) as dsm:
            why = dsm.why_no_heights()
            finer = (other for other, grid in grids.items() if _is_coarser_level(dsm.grid, grid))
            level_of = next((other for other in finer if _is_named_after(file, other)), None)
            sample = dsm.sample(128)
            alike = by_grid[dsm.grid][-_MOST_COMPARED:]
            copy_of = next((other for other, its in alike if is_resampled_copy(sample, its)), None)
            if level_of:
                why = why or f"is a coarser level of {level_of.name}"
            if copy_of:
                why = why or f"is a copy of {copy_of.name}"
            if why:
                doubts[file] = why
            else:
                grids[file] = dsm.grid
                by_grid[dsm.grid] = [*alike, (file, sample)]
    return doubts
