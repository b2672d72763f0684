"""Where each of a project's DSMs lies, so that no prediction opens them all to find companions."""

import logging
from dataclasses import dataclass

from delemera.core.errors import InputError
from delemera.core.layout import Layout
from delemera.core.records import load, save
from delemera.dataset.companions import Candidate
from delemera.geodata.raster.grid import Grid
from delemera.geodata.records import GridRecord
from delemera.inputs.sources import Source
from delemera.prediction.open_dsm import candidate_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Listed:
    id: str
    source: Source
    grid: GridRecord


@dataclass(frozen=True)
class _DsmList:
    dsms: list[_Listed]


def write_dsm_list(layout: Layout, sources: dict[str, Source]) -> None:
    """A DSM that cannot be read is left out. Its own job tells the user why."""
    listed = []
    for name, source in sources.items():
        try:
            listed.append(_Listed(name, source, candidate_of(name, source).grid.record()))
        except InputError as error:
            logger.warning("%s accompanies no DSM: %s", name, error)
    save(layout.dsm_list(), _DsmList(listed))


def listed_candidates(layout: Layout) -> list[Candidate]:
    listed = load(_DsmList, layout.dsm_list()).dsms
    return [candidate_of(dsm.id, dsm.source, Grid.from_record(dsm.grid)) for dsm in listed]
