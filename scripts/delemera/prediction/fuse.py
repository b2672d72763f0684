"""`delemera fuse`: one DSM from overlapping ones, by a model or as their median."""

import json
import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from delemera.cluster.cluster_pool import open_pool
from delemera.cluster.pool import Pool
from delemera.config.geodata import FuseSettings
from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import FilePath, path_text, paths_of
from delemera.core.spelling import Spelling, spelling, spelt
from delemera.core.warnings import warn
from delemera.geodata.crs.datums import datum_name
from delemera.geodata.raster.mosaic import Mosaic
from delemera.inputs.sources import find_tiles, is_file, not_found
from delemera.locations import MEDIAN, MODEL_DESCRIPTION
from delemera.prediction.delivery import Delivery
from delemera.prediction.dsm_table import Dsms, DsmTable, reasons_of
from delemera.prediction.engine import Computed, Order, computed, write_mosaics
from delemera.prediction.fused_ground import FusedGround
from delemera.prediction.fusion_page import FusedDsm, FusionRecord, describe_fusion
from delemera.prediction.merging import fusion_units
from delemera.prediction.outputs import require_free, tagged
from delemera.prediction.reference import AtReference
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


def check_settings(settings: FuseSettings, table: DsmTable) -> None:
    """Refuse what is plainly wrong before any DSM is read, and pin a DSM that is the reference."""
    if not (0 <= settings.fill < math.inf):
        raise DelemeraError(f"{spelt('fill')} is {settings.fill}. Give metres, from 0 up.")
    if settings.resolution is not None and not 0 < settings.resolution < math.inf:
        raise DelemeraError(f"{spelt('resolution')} is {settings.resolution}. Give metres above 0.")
    if settings.reference_crs and not settings.reference:
        raise DelemeraError(f"{spelt('reference_crs')} needs a {spelt('reference')}.")
    for key, path in settings.files.items():
        if not (find_tiles(path) if key == "reference" else is_file(path)):
            raise not_found(path, key)
    if settings.reference:
        table.pin(settings.reference)


def plan_delivery(
    settings: FuseSettings,
    kind: Spelling,
    table: DsmTable,
    survey: Survey,
    output: Path,
    pool: Pool,
) -> Delivery:
    """Register the DSMs, and read what the settings name. `kind` is how messages spell those."""
    stack = survey.registered(pool)
    if not stack.members:
        table.give_up("fused", reasons_of(survey.skipped))
    ground = FusedGround.of(stack, table.path)
    with spelling(kind):
        return Delivery.of(settings, ground, output)


def _model_name(mapper: "Mapper | None") -> str:
    if mapper is None:
        return "their median"
    model = mapper.model.description
    return "the base model" if model.is_base else f"the model {model.preprocessing.name}"


def _describe_placement(reference: AtReference) -> str:
    placement = reference.placement
    sideways = "It determines no shift."
    if (doubt := placement.shift_uncertainty) is not None:
        shift = math.hypot(placement.dx, placement.dy)
        sideways = f"It moved {shift:.2f} m sideways, give or take {doubt:.2f} m."
    return (
        f"Placed on {placement.points:,} {reference.kind} of {reference.path}, which moved the "
        f"fusion {abs(placement.dz):.2f} m {'down' if placement.dz > 0 else 'up'}. {sideways}"
    )


def write_fusion(
    mapper: "Mapper | None",
    table: DsmTable,
    work: Computed,
    survey: Survey,
    delivery: Delivery,
    output: Path,
    pool: Pool,
) -> list[str]:
    """Write `output`, its page and its record. Returns its warnings, which its tags also keep."""
    assert work.ground
    members = work.ground.members
    if not work.fusion_pieces:
        area = delivery.settings.aoi or delivery.settings.like or ""
        raise InputError(area, "lies where no DSM has heights", "Check its CRS.")
    warnings = list(dict.fromkeys([*table.warnings, *_warnings(work, survey), *delivery.warnings]))
    tags = {
        FUSED_TAG: "1",
        OFFSETS_TAG: json.dumps({member.id: asdict(member.total_offset) for member in members}),
        MADE_FROM_TAG: json.dumps(sorted({name for m in members for name in m.dsm.originals})),
        "DELEMERA_WARNINGS": json.dumps(warnings),
    }
    units = fusion_units(mapper.error_band if mapper else BOUND_BAND)
    fusion = Mosaic(work.ground.grid, work.fusion_pieces, units, tags)
    mosaic, reference = delivery.delivered(fusion, work.ground, pool)
    write_mosaics([(mosaic, output)], pool)
    how = "" if mapper else " by their median"
    if len(members) > 1:
        logger.info("Fused %d DSMs%s, %s.", len(members), how, describe_moves(members))
    if reference:
        logger.info(_describe_placement(reference))
    record = FusionRecord(
        warnings=warnings,
        model=_model_name(mapper),
        grid=mosaic.grid.record(),
        vertical_datum=datum_name(delivery.datum) if delivery.datum else None,
        dsms=[FusedDsm.of(member) for member in members],
        reference=reference,
    )
    return warnings + describe_fusion(output, record, mosaic.grid)


@dataclass(frozen=True)
class Options:
    """The keywords of `fuse` that say how the work is done."""

    exclude: FilePath | None
    cores: int | None
    scheduler: str | None
    trust_code: bool
    device: str | None


def fuse_as_set(
    model: "Model | FilePath",
    table: Dsms,
    output: Path,
    settings: FuseSettings,
    kind: Spelling,
    options: Options,
) -> list[str]:
    """Do the work of `fuse`. `kind` is how messages spell the settings."""
    dsms = DsmTable(table)
    with spelling(kind):
        check_settings(settings, dsms)
    named = [tile for path in settings.files.values() for tile in find_tiles(path)]
    inputs = [*dsms.files, *paths_of(options.exclude), *named]
    require_free([output], inputs, "fused DSM", tagged(FUSED_TAG))
    # A user's own model in a folder of that name comes first.
    is_median = model == MEDIAN and not Path(MEDIAN, MODEL_DESCRIPTION).exists()
    device = options.device
    if is_median and device not in (None, "cpu"):
        raise DelemeraError(f"The median runs on the CPU alone. Leave out the device {device}.")
    with ExitStack() as stack:
        pool = stack.enter_context(open_pool(options.cores, options.scheduler))
        mapper = None
        if not is_median:
            # The median needs no torch, whose import takes longer than a small fusion.
            from delemera.prediction.mapper import open_mapper

            opened = open_mapper(model, options.trust_code, device, pool, output)
            mapper = stack.enter_context(opened)
            mapper.require_heights()
        dsms.tell_of_unread(mapper.columns if mapper else ())
        survey = dsms.surveyed(pool, options.exclude)
        mapper = mapper and suited(mapper, dsms, survey)
        delivery = plan_delivery(settings, kind, dsms, survey, output, pool)
        order = Order(output, dsms.by_id, mapper, fused=dsms.path, area=delivery.area)
        work = stack.enter_context(computed(order, survey, pool))
        if work is None:
            dsms.give_up("fused", reasons_of(survey.skipped))
        warnings = write_fusion(mapper, dsms, work, survey, delivery, output, pool)
    warn(*warnings)
    return warnings


def fuse(
    model: "Model | FilePath",
    table: Dsms,
    output: FilePath,
    *,
    reference: FilePath | None = None,
    reference_crs: str | None = None,
    crs: str | None = None,
    resolution: float | None = None,
    aoi: FilePath | None = None,
    like: FilePath | None = None,
    geoid: FilePath | None = None,
    fill: float = 0.0,
    background: FilePath | None = None,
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

    The result is placed on `reference`: points, a DEM, LiDAR or one of the DSMs. Its grid is that
    of the raster `like`, or has this `crs` and `resolution` over the polygons `aoi`. `geoid` is a
    raster that converts between datums. Holes up to `fill` metres wide are closed, and the DEM
    `background` gives heights where there are still none.

    Band 1 of `output` has the heights in metres. Returns the warnings, which are also logged and
    kept in the file's tags.
    """
    settings = FuseSettings(
        reference=path_text(reference),
        reference_crs=reference_crs,
        crs=crs,
        resolution=resolution,
        aoi=path_text(aoi),
        like=path_text(like),
        geoid=path_text(geoid),
        fill=fill,
        background=path_text(background),
    )
    options = Options(exclude, cores, scheduler, trust_code, device)
    return fuse_as_set(model, table, Path(output), settings, "argument", options)
