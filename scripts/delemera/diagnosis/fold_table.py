"""cross_validation.json and .csv: each fold's scores, and all of them pooled."""

from dataclasses import asdict, dataclass

from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.core.files import write_table
from delemera.core.layout import Layout
from delemera.core.records import load, save
from delemera.core.text import two_places
from delemera.diagnosis.pooling import Pooled, pooled
from delemera.diagnosis.records import FoldOutcome

_COLUMNS = ("variant", "fold", "tested", "skill", "low", "high")
_COLUMNS_AFTER = ("skill_over_training_constant", "mae", "blocks", "pixels")


@dataclass(frozen=True)
class FoldScores:
    """`scores` is None if the fold has no pixel with a target."""

    fold: int
    tested: tuple[str, ...]
    scores: Pooled | None


@dataclass(frozen=True)
class VariantScores:
    pooled: Pooled | None
    folds: list[FoldScores]


@dataclass(frozen=True)
class CrossValidated:
    by: str
    searched: bool
    confidence: float
    variants: dict[str, VariantScores]


def _scores(name: str, folds: list[FoldOutcome], confidence: float) -> VariantScores:
    each = []
    for number, fold in enumerate(folds, start=1):
        # The folds that are left would be pooled as if they were all.
        if not fold.outcome.is_ok:
            raise DelemeraError(
                f"Fold {number} of variant {name} ended with `{fold.outcome.status}`: "
                f"{fold.outcome.error}\nMend the cause, and run again. Finished folds are kept."
            )
        each.append(FoldScores(number, fold.tested, pooled(fold.outcome.away.values(), confidence)))
    parts = [errors for fold in folds for errors in fold.outcome.away.values()]
    return VariantScores(pooled(parts, confidence), each)


def _row(variant: str, fold: int | str, tested: str, scores: Pooled | None) -> dict[str, object]:
    values = asdict(scores) if scores else {}
    values |= zip(("low", "high"), values.get("interval") or (), strict=False)
    rounded = {key: round(v, 4) if isinstance(v, float) else v for key, v in values.items()}
    return {"variant": variant, "fold": fold, "tested": tested, **rounded}


def write_fold_table(
    layout: Layout, settings: Settings, by: str, outcomes: dict[str, list[FoldOutcome]]
) -> None:
    confidence, rows = settings.diagnose.confidence, []
    variants = {name: _scores(name, folds, confidence) for name, folds in outcomes.items()}
    for name, found in variants.items():
        rows += [_row(name, one.fold, " ".join(one.tested), one.scores) for one in found.folds]
        rows.append(_row(name, "pooled", "", found.pooled))
    write_table(layout.fold_table("csv"), (*_COLUMNS, *_COLUMNS_AFTER), rows)
    save(
        layout.fold_table("json"), CrossValidated(by, settings.searches_folds, confidence, variants)
    )


def describe_folds(layout: Layout) -> list[str]:
    record = load(CrossValidated, layout.fold_table("json"))
    lines = [f"Cross-validation by {record.by}, in {layout.fold_table('csv')}:"]
    for name, found in record.variants.items():
        if found.pooled:
            skills = [fold.scores.skill for fold in found.folds if fold.scores]
            low, high = two_places(min(skills)), two_places(max(skills))
            interval = " to ".join(map(two_places, found.pooled.interval or ())) or "no interval"
            lines.append(
                f"  - {name}: skill {two_places(found.pooled.skill)} ({interval}). Its "
                f"{len(skills)} folds run from {low} to {high}."
            )
    if record.by == "scene":
        lines.append(
            "Scenes that overlap train on each other's ground, which flatters a new place."
        )
    return lines
