"""The workflow's jobs for rows that have no truth: by a champion, or by the base model."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from delemera.cluster.devices import gpu_or_cpu
from delemera.cluster.hardware import take_turn
from delemera.core.errors import InputError
from delemera.core.files import Record, read_record, scratch_folder
from delemera.core.layout import Layout, record_of
from delemera.geodata.records import StageRecord
from delemera.geodata.skips import run_stage
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.locations import BASE, BASE_MODEL
from delemera.model.folder import Model, load_model, ready_model
from delemera.prediction.dsm_list import listed_candidates
from delemera.prediction.dsm_table import DsmTable, row_warnings
from delemera.prediction.fuse import write_fusion
from delemera.prediction.maps import write_maps
from delemera.prediction.products import ErrorMap, Product, Vote
from delemera.prediction.rate import Rating, map_in, rank_table, rating_of, write_ratings
from delemera.search.folder import MODEL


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


def predict_scene(
    layout: Layout, variant: str, name: str, scene: Record, strict: bool
) -> PredictionRecord:
    output = layout.prediction(variant, name)
    folder = layout.search(variant) / MODEL
    record = PredictionRecord(id=name, variant=variant)

    def work() -> PredictionRecord:
        if not folder.exists():
            cause = "the search ran out of time before it had a champion"
            raise InputError(folder, cause, "Run the same command again to continue it.")
        warnings: list[str] = []
        row = _scene_in_order(name, scene)
        with _free_device(layout) as device, ready_model(folder, True, device) as model:
            others = listed_candidates(layout) if model.fitted.reads_others else []
            write_maps(model, row, {output: ErrorMap(model)}, warnings.append, others=others)
        return replace(record, warnings=warnings)

    return run_stage(work, [output], record, strict)


def rate_scene(layout: Layout, name: str, scene: Record, strict: bool) -> PredictionRecord:
    """With the base model: a DSM's map, and its part in the fusion."""
    model = load_model(BASE_MODEL)
    outputs: dict[Path, Product] = {
        layout.rating(name): ErrorMap(model),
        layout.vote(name): Vote(model),
    }
    record = PredictionRecord(id=name, variant=BASE)

    def work() -> PredictionRecord:
        warnings: list[str] = []
        others = [other for other in listed_candidates(layout) if other.name != name]
        write_maps(model, _scene_in_order(name, scene), outputs, warnings.append, others=others)
        return replace(record, warnings=warnings)

    return run_stage(work, list(outputs), record, strict)


def _recorded_rating(model: Model, folder: Path, scene: Scene) -> Rating:
    prediction = map_in(folder, scene.id)
    record = read_record(record_of(prediction))
    if record["status"] != "ok":
        return Rating(scene.id, status="skipped", reason=record["reason"])
    return rating_of(model, scene, prediction, record["warnings"])


def _ranked(layout: Layout, path: Path) -> tuple[Model, DsmTable, list[Rating]]:
    model = load_model(BASE_MODEL)
    table = DsmTable(path)
    table.scenes = [scene for scene in table.scenes if layout.rating(scene.id).exists()]
    rate_one = partial(_recorded_rating, model, layout.ratings())
    return model, table, rank_table(model, table, rate_one)


def rank_rated(layout: Layout, table: Path) -> None:
    write_ratings(*_ranked(layout, table), layout.ratings())


def fuse_rated(layout: Layout, path: Path) -> None:
    """DSMs that lie far apart cannot be fused, which takes nothing from their ratings."""
    model, table, ratings = _ranked(layout, path)
    votes = layout.vote(ratings[0].id).parent

    def work() -> StageRecord:
        with scratch_folder(layout.fused()) as scratch:
            warnings = write_fusion(model, table, ratings, votes, layout.fused(), scratch)
        told = {*table.warnings, *row_warnings(ratings)}
        return StageRecord(warnings=[warning for warning in warnings if warning not in told])

    run_stage(work, [layout.fused()], StageRecord(), strict=False)
