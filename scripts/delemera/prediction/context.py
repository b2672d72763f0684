"""A DSM's context for `local` and `others`, derived by training's code, and with no LiDAR."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from delemera.dataset.companions import Candidate, open_companions
from delemera.dataset.fitted import FittedVariant
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import open_heights
from delemera.inputs.sources import Source
from delemera.prediction.surface import OpenDsm


def candidate_of(name: str, source: Source, grid: Grid | None = None) -> Candidate:
    """A DSM that may accompany others. Given its `grid`, it is not opened until it is tried."""
    if grid is None:
        with open_heights(source.path, source, glance=True) as dsm:
            grid = dsm.grid
    return Candidate(name, grid, partial(open_heights, source.path, source, glance=True))


@contextmanager
def with_context(
    surface: OpenDsm, fitted: FittedVariant, others: Sequence[Candidate] = ()
) -> Iterator[OpenDsm]:
    """`others` may hold the DSM itself, copies of it, and DSMs of other places."""
    with ExitStack() as stack:
        reader = surface.reader
        if fitted.normalize == "local":
            reader = reader.with_surroundings()
        if fitted.reads_others:
            companions = stack.enter_context(open_companions(surface, others))
            reader = replace(reader, companions=companions)
        yield replace(surface, reader=reader)
