"""`delemera fuse`: one DSM from overlapping ones, by a model or as their median."""

import base64
import io
import json
import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from PIL import Image

from delemera.cluster.cluster_pool import open_pool
from delemera.cluster.pool import Pool
from delemera.config.geodata import FuseSettings
from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import FilePath, path_text, paths_of, write_record, write_text
from delemera.core.layout import record_of
from delemera.core.spelling import Spelling, spelling, spelt
from delemera.core.warnings import warn
from delemera.geodata.crs.datums import datum_name
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.mosaic import Mosaic
from delemera.geodata.raster.style import HEIGHT_BAND, SIZES, TERRAIN
from delemera.geodata.records import GridRecord, StageRecord
from delemera.inputs.sources import find_tiles, is_file, not_found
from delemera.locations import MEDIAN, MODEL_DESCRIPTION
from delemera.prediction.delivery import AtReference, Delivery
from delemera.prediction.dsm_table import Dsms, DsmTable
from delemera.prediction.engine import Computed, Options, Order, computed
from delemera.prediction.merging import FusedGround
from delemera.prediction.outputs import require_free, starts_with, tagged
from delemera.reporting.pages import template
from delemera.stack.members import Member, Offset
from delemera.stack.notices import describe_moves, registration_warnings
from delemera.stack.registration import Survey
from delemera.stack.sources import BOUND_BAND, FUSED_TAG, MADE_FROM_TAG, OFFSETS_TAG

if TYPE_CHECKING:
    from delemera.model.folder import Model
    from delemera.prediction.mapper import Mapper

logger = logging.getLogger(__name__)

_PAGE_START = "<!doctype html>\n<!-- delemera fuse -->"
_RECORD_START = '{\n  "format": 1,\n  "status": '


@dataclass(frozen=True)
class FusedDsm:
    """A DSM in a fusion's record. `no_vote` says why it only filled gaps, if it did."""

    id: str
    offset: Offset
    voted: bool
    no_vote: str | None

    @classmethod
    def of(cls, member: Member) -> Self:
        """Describe a member. A tile of a larger DSM counts as a voter."""
        why = member.standing.why if member.standing.why != "tile" else None
        return cls(member.id, member.total_offset, why is None, why)


@dataclass(frozen=True, kw_only=True)
class FusionRecord(StageRecord):
    """OUT.json. docs/fusion.md explains each field."""

    model: str = ""
    grid: GridRecord = field(default_factory=GridRecord)
    vertical_datum: str | None = None
    dsms: list[FusedDsm] = field(default_factory=list)
    reference: AtReference | None = None


class _Map(NamedTuple):
    uri: str
    low: float
    high: float
    colours: tuple[str, ...]


def _map(values: np.ndarray, colours: tuple[str, ...], light: np.ndarray | float = 1.0) -> _Map:
    """Draw with Pillow, since importing matplotlib takes as long as a small fusion."""
    low, high = np.nanquantile(values, [0.02, 0.98]).tolist()
    stops = np.linspace(low, max(high, low + 0.01), len(colours))
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]).T
    rgb = np.dstack([np.interp(values, stops, channel) * light for channel in channels])
    content = io.BytesIO()
    Image.fromarray(np.nan_to_num(rgb, nan=200).astype(np.uint8)).save(content, "jpeg", quality=85)
    uri = f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
    return _Map(uri, low, high, colours)


def _light(heights: np.ndarray, pixel: float) -> np.ndarray:
    """Shade from the north-west, between 0.35 and 1."""
    south, east = np.nan_to_num(np.gradient(np.pad(heights, 1, "edge"), pixel))[:, 1:-1, 1:-1]
    lit = (math.sqrt(2) + east + south) / (2 * np.sqrt(1 + east**2 + south**2))
    return np.asarray(0.35 + 0.65 * (1.2 * lit).clip(0, 1))


def _page(output: Path, record: FusionRecord, grid: Grid, map_pixels: int = 700) -> str:
    with open_raster(output) as raster:
        step = max(1.0, max(raster.shape) / map_pixels)
        shape = tuple(max(1, round(side / step)) for side in raster.shape)
        heights, count, bound, spread = raster.read(out_shape=shape)
        error_band = raster.descriptions[2]
    pixel = pixel_metres(grid)
    maps = {}
    if np.isfinite(heights).any():
        maps["The heights, shaded (m)"] = _map(heights, TERRAIN, _light(heights, step * max(pixel)))
    for label, values in ((f"The {error_band}", bound), ("The spread of the DSMs (m)", spread)):
        if np.isfinite(values).any():
            maps[label] = _map(values, SIZES)
    return template("fusion.html").render(
        file=output.name,
        record=record,
        warnings=record.warnings,
        crs=grid.crs.name,
        pixel=pixel,
        maps=maps,
        valid_share=np.isfinite(heights).mean(),
        filled_share=(np.isfinite(heights) & (count == 0)).mean(),
    )


def _describe_fusion(output: Path, record: FusionRecord, grid: Grid) -> list[str]:
    """Write OUT.json and OUT.html. A file of the user's by such a name stays, with a warning."""
    stored = record_of(output)
    page = output.with_suffix(".html")
    starts = {stored: _RECORD_START, page: _PAGE_START}
    others = [path for path in starts if path.exists() and not starts_with(starts[path])(path)]
    if stored not in others:
        write_record(stored, asdict(record))
    if page not in others:
        write_text(page, _page(output, record, grid))
    return [f"{path}: is not from an earlier fusion, so it was not replaced." for path in others]


def suited(mapper: "Mapper", table: DsmTable, survey: Survey) -> "Mapper | None":
    """Skip the DSMs that a model cannot read. If none has pixels that suit it, give no model."""
    if survey.dsms and not any(mapper.model.suits(dsm.pixel_size) for dsm in survey.dsms):
        sizes = dict.fromkeys(f"{dsm.pixel_size:.3g}" for dsm in survey.dsms)
        table.warnings.append(
            f"The base model does not suit pixels of {' or '.join(sizes)} m, so the fusion is the "
            "DSMs' registered median, and has no bound."
        )
        return None
    mapper.admit(survey, table.by_id)
    return mapper


def _warnings(work: Computed) -> Iterator[str]:
    assert work.ground
    members = work.ground.members
    yield from registration_warnings(members, work.survey.reach)
    for name, error in sorted((work.survey.skipped | work.ground.left_out).items()):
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
    settings: FuseSettings, kind: Spelling, dsms: DsmTable, survey: Survey, output: Path, pool: Pool
) -> Delivery:
    """Register the DSMs, and read what the settings name. `kind` is how messages spell those."""
    stack = survey.registered(pool)
    if not stack.members:
        dsms.give_up("fused", survey.skipped)
    ground = FusedGround.of(stack, dsms.path)
    with spelling(kind):
        return Delivery(settings, ground, output)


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


def write_fusion(work: Computed, table: DsmTable, delivery: Delivery) -> list[str]:
    """Write the order's output, its page and its record. Returns the warnings."""
    mapper = work.order.mapper
    assert work.ground
    members = work.ground.members
    if not work.fusion_pieces:
        area = delivery.settings.aoi or delivery.settings.like or ""
        raise InputError(area, "lies where no DSM has heights", "Check its CRS.")
    warnings = list(dict.fromkeys([*table.warnings, *_warnings(work), *delivery.warnings]))
    tags = {
        FUSED_TAG: "1",
        OFFSETS_TAG: json.dumps({member.id: asdict(member.total_offset) for member in members}),
        MADE_FROM_TAG: json.dumps(sorted({name for m in members for name in m.dsm.originals})),
        "DELEMERA_WARNINGS": json.dumps(warnings),
    }
    error = mapper.error_band if mapper else BOUND_BAND
    units = {HEIGHT_BAND: "m", "DSMs with a height": "1", error: "m", "spread of the DSMs (m)": "m"}
    fusion = Mosaic(work.ground.grid, work.fusion_pieces, units, tags)
    mosaic, reference = delivery.delivered(fusion, work.ground, work.pool)
    work.write([(mosaic, work.order.output)])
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
    return warnings + _describe_fusion(work.order.output, record, mosaic.grid)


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
    if is_median and (device := options.device) not in (None, "cpu"):
        raise DelemeraError(f"The median runs on the CPU alone. Leave out the device {device}.")
    with ExitStack() as stack:
        pool = stack.enter_context(open_pool(options.cores, options.scheduler))
        mapper = None
        if not is_median:
            # The median needs no torch, whose import takes longer than a small fusion.
            from delemera.prediction.mapper import open_mapper

            mapper = stack.enter_context(open_mapper(model, options, pool, output))
            if not mapper.model.target.is_height_error:
                raise DelemeraError(
                    "`fuse` weighs heights by their error in metres, and this model predicts the "
                    f"{mapper.model.target.label}. Use a variant with `target: surface`."
                )
        dsms.tell_of_unread(mapper.columns if mapper else ())
        survey = dsms.surveyed(pool, options.exclude)
        mapper = mapper and suited(mapper, dsms, survey)
        delivery = plan_delivery(settings, kind, dsms, survey, output, pool)
        order = Order(output, dsms.by_id, mapper, fused=dsms.path, area=delivery.area)
        work = stack.enter_context(computed(order, survey, pool))
        if work is None:
            dsms.give_up("fused", survey.skipped)
        warnings = write_fusion(work, dsms, delivery)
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
    options = Options(None, cores, scheduler, trust_code, device, exclude)
    return fuse_as_set(model, table, Path(output), settings, "argument", options)
