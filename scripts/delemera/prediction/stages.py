"""The workflow's jobs for rows that have no truth: by a champion, or by the base model."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from delemera.cluster.devices import gpu_or_cpu
from delemera.cluster.hardware import take_turn
from delemera.cluster.pool import Pool, ThreadPool
from delemera.config.geodata import AlignSettings
from delemera.config.settings import Settings
from delemera.core.errors import InputError, list_problems
from delemera.core.files import Record, write_record
from delemera.core.layout import Layout, record_of
from delemera.core.records import as_json, load, save
from delemera.core.spelling import spelling
from delemera.core.warnings import warn
from delemera.geodata.raster.geotiff import tags_of, write_placeholder
from delemera.geodata.records import StageRecord
from delemera.geodata.skips import run_stage
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.locations import BASE_MODEL
from delemera.prediction.dsm_table import DsmTable, reasons_of, row_warnings
from delemera.prediction.engine import Options, Order, computed
from delemera.prediction.fuse import check_settings, plan_delivery, suited, write_fusion
from delemera.prediction.mapper import open_mapper
from delemera.prediction.merging import FusedGround
from delemera.prediction.outputs import require_free
from delemera.prediction.rate import RATINGS, write_ratings
from delemera.search.folder import MODEL
from delemera.stack.links import REACH_METRES
from delemera.stack.members import Stack
from delemera.stack.registration import Survey
from delemera.stack.sources import FUSED_TAG


@dataclass(frozen=True, kw_only=True)
class PredictionRecord(StageRecord):
    id: str
    variant: str


def _scene_in_order(name: str, order: Record) -> Scene:
    dsm = Source(**order["dsm"])
    size = order.get("pixel_size")
    return Scene(
        name, "", dsm, order["orthos"], order["water"], bands=order["bands"], pixel_size=size
    )


@contextmanager
def _free_device(layout: Layout) -> Iterator[str]:
    """A GPU may admit one process, so each goes to one job at a time. The others use the CPU."""
    with socket.socket(socket.AF_UNIX) as claim:
        turn = take_turn(str(layout.root.absolute()), claim)
        yield str(gpu_or_cpu(turn))


def register_dsms(layout: Layout, scenes: Sequence[Scene], cores: int) -> None:
    """Record the stack of every row, so that no prediction registers its companions again.

    A DSM that cannot be read is left out. Its own job tells the user why.
    """
    pool = ThreadPool.of(cores)
    save(layout.stack(), Survey.of(scenes, pool).registered(pool))


def predict_scene(
    layout: Layout, variant: str, name: str, scene: Record, strict: bool
) -> PredictionRecord:
    """Map one row with a variant's champion, and write its record. `scene` names its files."""
    output = layout.prediction(variant, name)
    folder = layout.search(variant) / MODEL
    record = PredictionRecord(id=name, variant=variant)

    def work() -> PredictionRecord:
        if not folder.exists():
            cause = "the search ran out of time before it had a champion"
            raise InputError(folder, cause, "Run the same command again to continue it.")
        row = _scene_in_order(name, scene)
        pool = ThreadPool.of(1)
        with (
            _free_device(layout) as device,
            open_mapper(folder, Options(trust_code=True, device=device), pool, output) as mapper,
        ):
            stack = load(Stack, layout.stack()) if mapper.model.fitted.reads_others else Stack([])
            survey = Survey.of_stack(stack) if name in stack.by_id else Survey.of([row], pool)
            return replace(record, warnings=mapper.map_one(survey, row, output, pool, warns=False))

    return run_stage(work, [output], record, strict)


def _reach(settings: Settings) -> float:
    is_given = settings.align.max_shift != AlignSettings().max_shift
    return settings.align.max_shift if is_given else REACH_METRES


def _unread_settings(settings: Settings) -> list[str]:
    given = as_json(settings)
    usual = as_json(Settings())
    return [
        f"`{section}.{key}` is ignored, because no row has a `truth`."
        for section in ("grid", "reproject", "align")
        for key, value in given[section].items()
        if value != usual[section][key] and key not in ("max_shift", "geoid")
    ]


def _require_every_row(skipped: dict[str, InputError]) -> None:
    if skipped:
        raise list_problems("With `strict`, no DSM may be skipped:", reasons_of(skipped))


def _why_no_fusion(survey: Survey, table: DsmTable, pool: Pool, strict: bool) -> InputError | None:
    """DSMs that lie far apart cannot be fused, which takes nothing from their ratings."""
    stack = survey.registered(pool)
    try:
        left_out = FusedGround.of(stack, table.path).left_out if stack.members else {}
    except InputError as error:
        if strict:
            raise
        return error
    if strict:
        _require_every_row(left_out)
    return None


def _record_no_fusion(layout: Layout, why: InputError) -> None:
    """An earlier fusion is work that a slip in the table must not destroy."""
    is_kept = FUSED_TAG in tags_of(layout.fused())
    if not is_kept:
        write_placeholder(layout.fused())
    warn(f"Nothing was fused: {why}" + f" {layout.fused()} is from an earlier run." * is_kept)
    write_record(record_of(layout.fused()), StageRecord(status="skipped", reason=str(why)).stored())


def rate_and_fuse(settings: Settings, pool: Pool, rates: bool, fuses: bool) -> None:
    """Make the ratings, the fusion or both with the base model, from one pass over the tiles."""
    layout = Layout(Path(settings.results))
    table = DsmTable(Path(settings.scenes or ""))
    table.warnings = _unread_settings(settings)
    output = layout.fused() if fuses else layout.ratings() / RATINGS
    wanted = replace(settings.fuse, geoid=settings.fuse.geoid or settings.reproject.geoid)
    if fuses:
        with spelling("key"):
            check_settings(wanted, table)
    require_free([layout.fused()] * fuses, table.files, "fused DSM", lambda _: True)
    device = "cpu" if settings.cluster.gpus_per_node == 0 else None
    with ExitStack() as stack:
        base = stack.enter_context(open_mapper(BASE_MODEL, Options(device=device), pool, output))
        table.tell_of_unread(base.columns)
        survey = table.surveyed(pool, reach=_reach(settings))
        rated = replace(survey)
        base.admit(rated, table.by_id)
        mapper = suited(base, table, survey) if fuses else base
        survey = rated if mapper else survey
        no_fusion = _why_no_fusion(survey, table, pool, settings.strict) if fuses else None
        if settings.strict:
            # Before the long work. A DSM with no georeferencing can still be rated.
            unread = (rated if rates else survey).skipped.items()
            _require_every_row(
                {k: v for k, v in unread if fuses or not base.maps_alone(table.by_id[k])}
            )
        mapped = list(table.by_id) if rates and mapper else []
        fused = table.path if fuses and not no_fusion else None
        delivery = plan_delivery(wanted, "key", table, survey, output, pool) if fused else None
        area = delivery.area if delivery else None
        order = Order(output, table.by_id, mapper, mapped, fused, area)
        work = stack.enter_context(computed(order, survey, pool))
        if work is None and not no_fusion:
            table.give_up("used", survey.skipped)
        if settings.strict:
            unplaced = work.map_pieces.keys() if work and not fused else set()
            _require_every_row({k: v for k, v in survey.skipped.items() if k not in unplaced})
        warnings = list(table.warnings)
        if rates:
            maps = work if mapper else None
            ratings = write_ratings(base, table, maps, rated, layout.ratings())
            warnings += row_warnings(ratings)
        if no_fusion:
            _record_no_fusion(layout, no_fusion)
        elif delivery and work and work.ground:
            warnings += write_fusion(work, table, delivery)
        elif fuses:
            table.give_up("fused", survey.skipped)
    warn(*warnings)
