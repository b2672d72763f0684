"""How one bad input skips its scene without failing a job.

A failed job would delete the outputs of every job grouped with it on a cluster.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from delemera.core.errors import InputError, OnlyControlError
from delemera.core.files import write_record
from delemera.core.layout import record_of
from delemera.core.warnings import warn
from delemera.geodata.raster.geotiff import write_placeholder
from delemera.geodata.records import StageRecord

logger = logging.getLogger(__name__)
R = TypeVar("R", bound=StageRecord)


def run_stage(work: Callable[[], R], rasters: list[Path], before: R, strict: bool) -> R:
    """Run `work`, which writes `rasters`, and write its record beside the first of them.

    `before` is what earlier stages recorded. Its warnings are passed on, and so is a skip.
    """
    record = before
    if not before.is_skipped:
        try:
            record = work()
        except InputError as error:
            is_sound = isinstance(error, OnlyControlError)
            if strict and not is_sound:
                raise
            record = replace(before, status="skipped", reason=str(error))
            warn(f"{rasters[0].stem} {'cannot train' if is_sound else 'was skipped'}: {error}")
        else:
            warn(*record.warnings)
            record = replace(record, warnings=before.warnings + record.warnings)
    if record.is_skipped:
        for raster in rasters:
            write_placeholder(raster)
    logger.info("%s %s", record.status, record.reason)
    write_record(record_of(rasters[0]), record.stored())
    return record
