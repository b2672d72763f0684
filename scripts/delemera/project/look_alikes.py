"""Rasters in a photogrammetry tool's folder that pass for DSMs by name, and are none or not new."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from delemera.core.errors import InputError
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import GLANCE, HeightRaster, open_heights
from delemera.inputs.sources import Source
from delemera.project.pairing import words_of
from delemera.stack.copies import is_copy

_COARSER = 1.4


@cache
def _words(file: Path) -> tuple[str, ...]:
    return words_of(file.stem)


def _is_named_after(file: Path, other: Path) -> bool:
    """As dsm.original.tif, or as res4/dsm/dsm.tif, is after dsm/dsm.tif."""
    words = _words(file)
    theirs = _words(other)
    if words == theirs:
        return len(file.parts) > len(other.parts) or file.parent == other.parent
    return file.parent == other.parent and set(theirs) < set(words)


def _is_coarser_level(grid: Grid, other: Grid) -> bool:
    pixel = abs(grid.transform.a)
    apart = np.abs(np.subtract(grid.centre, other.centre)).max()
    is_coarser = pixel > _COARSER * abs(other.transform.a)
    return bool(grid.crs == other.crs and is_coarser and apart <= 2 * pixel)


def _is_copy(dsm: HeightRaster, other: Path) -> bool:
    """One of the two may have its holes filled."""
    window = dsm.fullest_window()
    with open_heights(other, Source("dsm", str(other)), GLANCE) as original:
        return is_copy(dsm.read(window), original.read(window))


def no_dsms_among(files: list[Path]) -> dict[Path, str]:
    """Why each is left out. One that cannot be read stays, so that `check` can say why."""
    doubts = {}
    grids: dict[Path, Grid] = {}
    for file in sorted(files, key=lambda file: (len(file.parts), len(file.name))):
        with suppress(InputError), open_heights(file, Source("dsm", str(file)), GLANCE) as dsm:
            why = dsm.why_no_heights()
            namesakes = [other for other in grids if _is_named_after(file, other)]
            finer = (other for other in namesakes if _is_coarser_level(dsm.grid, grids[other]))
            level_of = next(finer, None)
            alike = (other for other in namesakes if grids[other] == dsm.grid)
            copy_of = next((other for other in alike if _is_copy(dsm, other)), None)
            if level_of:
                why = why or f"is a coarser level of {level_of}"
            if copy_of:
                why = why or f"is a copy of {copy_of}"
            if why:
                doubts[file] = why
            else:
                grids[file] = dsm.grid
    return doubts
