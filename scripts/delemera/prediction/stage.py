"""The predict stage: one variant's champion rates one scene that has no truth."""

from dataclasses import dataclass, replace

from delemera.core.errors import InputError
from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.geodata.records import StageRecord
from delemera.geodata.stage import run_stage
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.model.folder import load_model
from delemera.prediction.dsm_list import listed_candidates
from delemera.prediction.rate import rate_dsm
from delemera.search.folder import MODEL


@dataclass(frozen=True, kw_only=True)
class PredictionRecord(StageRecord):
    id: str
    variant: str


def predict_scene(
    layout: Layout, variant: str, name: str, scene: Record, strict: bool
) -> PredictionRecord:
    output, folder = layout.prediction(variant, name), layout.search(variant) / MODEL

    record = PredictionRecord(id=name, variant=variant)

    def work() -> PredictionRecord:
        if not folder.exists():
            cause = "the search ran out of time before it had a champion"
            raise InputError(folder, cause, "Run the same command again to continue it.")
        model, dsm = load_model(folder, trust_code=True), Source(**scene["dsm"])
        warnings: list[str] = []
        row = Scene(
            name,
            "",
            dsm,
            scene["orthos"],
            scene["water"],
            bands=scene["bands"],
            pixel_size=scene.get("pixel_size"),
        )
        others = listed_candidates(layout) if model.fitted.reads_others else []
        rate_dsm(model, row, output, warnings.append, others=others)
        return replace(record, warnings=warnings)

    return run_stage(work, [output], record, strict)
