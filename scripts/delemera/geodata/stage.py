"""How one bad input skips its scene without failing a job.

A failed job would delete the outputs of every job grouped with it on a cluster.
"""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NotRequired

from delemera.core.errors import InputError
from delemera.core.files import Record, write_record
from delemera.core.layout import record_of
from delemera.geodata.crs.reference import ReferenceRecord
from delemera.geodata.raster.geotiff import write_placeholder

logger = logging.getLogger(__name__)


class TruthRecord(ReferenceRecord):
    """What the grid stage finds. Clouds have points, and rasters have untagged voids."""

    tiles: int
    cell_size: float
    valid_share: float
    warnings: list[str]
    points: NotRequired[int]
    dropped_points: NotRequired[dict[str, int]]
    points_per_m2: NotRequired[float]
    untagged_voids: NotRequired[int]


def run_stage(
    work: Callable[[], Mapping[str, Any]], rasters: list[Path], before: Record, strict: bool
) -> Record:
    """Run `work`, which writes `rasters`, and write its record beside the first of them.

    `before` is what earlier stages recorded. It is passed on, and so is a skip.
    """
    record = {"status": "ok", "reason": "", "warnings": [], **before}
    if record["status"] != "skipped":
        try:
            found = work()
            record |= {**found, "warnings": record["warnings"] + found.get("warnings", [])}
            for warning in found.get("warnings", []):
                logger.warning("%s", warning)
        except InputError as error:
            if strict:
                raise
            record |= {"status": "skipped", "reason": str(error)}
    if record["status"] == "skipped":
        for raster in rasters:
            write_placeholder(raster)
    logger.info("%s %s", record["status"], record["reason"])
    write_record(record_of(rasters[0]), record)
    return record
