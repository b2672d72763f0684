"""`delemera fuse`: one DSM from overlapping ones, by a model or as their median."""

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from delemera.cluster.cluster_pool import open_pool
from delemera.cluster.pool import Pool
from delemera.core.errors import DelemeraError
from delemera.core.files import FilePath, paths_of
from delemera.core.warnings import warn
from delemera.geodata.raster.mosaic import Mosaic
from delemera.locations import MEDIAN, MODEL_DESCRIPTION
from delemera.prediction.dsm_table import Dsms, DsmTable, reasons_of
from delemera.prediction.engine import Computed, Order, computed, write_mosaics
from delemera.prediction.merging import fusion_units
from delemera.prediction.outputs import require_free, tagged
from delemera.stack.notices import describe_moves, registration_warnings
from delemera.stack.registration import Survey
from delemera.stack.sources import BOUND_BAND, FUSED_TAG, MADE_FROM_TAG, OFFSETS_TAG

if TYPE_CHECKING:
    from delemera.model.folder import Model
    from delemera.prediction.mapper import Mapper

logger = logging.getLogger(__name__)


def suited(mapper: "Mapper", table: DsmTable, survey: Survey) -> "Mapper | None":
    """Skip the DSMs that a model cannot read. If none has pixels that suit it, give no model."""
    if survey.dsms and not any(map(mapper.suits, survey.dsms)):
        sizes = dict.fromkeys(f"{dsm.pixel_size:.3g}" for dsm in survey.dsms)
        table.warnings.append(
            f"The base model does not suit pixels of {' or '.join(sizes)} m, so the fusion is the "
            "DSMs' registered median, and has no bound."
        )
        return None
    mapper.admit(survey, table.by_id)
    return mapper


def _warnings(work: Computed, survey: Survey) -> Iterator[str]:
    assert work.ground
    members = work.ground.members
    yield from registration_warnings(members, survey.reach)
    for name, error in sorted((survey.skipped | work.ground.left_out).items()):
        yield f"{name} was skipped: {error}"
    for member in members:
        yield from work.prepared[member.id].warnings if work.prepared else member.dsm.warnings


def write_fusion(
    mapper: "Mapper | None",
    table: DsmTable,
    work: Computed,
    survey: Survey,
    output: Path,
    pool: Pool,
) -> list[str]:
    """Join a fusion's pieces into `output`. Returns its warnings, which its tags also keep."""
    assert work.ground
    members = work.ground.members
    warnings = list(dict.fromkeys([*table.warnings, *_warnings(work, survey)]))
    tags = {
        FUSED_TAG: "1",
        OFFSETS_TAG: json.dumps({member.id: asdict(member.total_offset) for member in members}),
        MADE_FROM_TAG: json.dumps(sorted({name for m in members for name in m.dsm.originals})),
        "DELEMERA_WARNINGS": json.dumps(warnings),
    }
    units = fusion_units(mapper.error_band if mapper else BOUND_BAND)
    mosaic = Mosaic(work.ground.grid, work.fusion_pieces, units, tags)
    write_mosaics([(mosaic, output)], pool)
    how = "" if mapper else " by their median"
    if len(members) > 1:
        logger.info("Fused %d DSMs%s, %s.", len(members), how, describe_moves(members))
    return warnings


def fuse(
    model: "Model | FilePath",
    table: Dsms,
    output: FilePath,
    *,
    exclude: FilePath | None = None,
    cores: int | None = None,
    scheduler: str | None = None,
    trust_code: bool = False,
    device: str | None = None,
) -> list[str]:
    """Merge a scene table's DSMs, or some DSM files, with a model, its folder or `"base"`.

    With `"median"` for the model, the result is their median. They are registered to each other
    first, and need no `truth`. Registration ignores the ground in the mask or polygons `exclude`.
    The work takes `cores` of this machine, by default all, or the dask cluster at `scheduler`.

    Band 1 of `output` has the heights in metres. Returns the warnings, which are also logged and
    kept in the file's tags.
    """
    dsms = DsmTable(table)
    path = Path(output)
    require_free([path], [*dsms.files, *paths_of(exclude)], "fused DSM", tagged(FUSED_TAG))
    # A user's own model in a folder of that name comes first.
    is_median = model == MEDIAN and not Path(MEDIAN, MODEL_DESCRIPTION).exists()
    if is_median and device not in (None, "cpu"):
        raise DelemeraError(f"The median runs on the CPU alone. Leave out the device {device}.")
    with ExitStack() as stack:
        pool = stack.enter_context(open_pool(cores, scheduler))
        mapper = None
        if not is_median:
            # The median needs no torch, whose import takes longer than a small fusion.
            from delemera.prediction.mapper import open_mapper

            mapper = stack.enter_context(open_mapper(model, trust_code, device, pool, path))
            mapper.require_heights()
        dsms.tell_of_unread(mapper.columns if mapper else ())
        survey = dsms.surveyed(pool, exclude)
        mapper = mapper and suited(mapper, dsms, survey)
        order = Order(path, dsms.by_id, mapper, fused=dsms.path)
        work = stack.enter_context(computed(order, survey, pool))
        if work is None:
            dsms.give_up("fused", reasons_of(survey.skipped))
        warnings = write_fusion(mapper, dsms, work, survey, path, pool)
    warn(*warnings)
    return warnings
