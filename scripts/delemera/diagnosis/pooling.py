"""Scores pooled over folds: the table of cross-validation, and how well a variant travels."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field

from delemera.audit.findings import Finding
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.core.files import write_table
from delemera.core.layout import Layout
from delemera.core.records import load, save
from delemera.core.text import name_some, two_places, with_interval
from delemera.diagnosis.records import TRAINING_CONSTANT, FoldOutcome, SiteErrors, VariantTrials
from delemera.scoring.scores import NETWORK, ErrorTable, Interval


@dataclass(frozen=True)
class Pooled:
    """`skill` is against each site's own best constant."""

    skill: float
    interval: Interval | None
    skill_over_training_constant: float
    mae: float
    blocks: int
    pixels: int


def pooled(parts: Collection[SiteErrors], confidence: float) -> Pooled | None:
    """Pool sites' errors into scores. A block that several parts share counts as one."""
    pixels = sum(part.pixels for part in parts)
    if not pixels:
        return None
    table = ErrorTable()
    for part in parts:
        table.merge(part.table())
    return Pooled(
        skill=table.skill(),
        interval=table.interval(NETWORK, confidence),
        skill_over_training_constant=table.skill(against=TRAINING_CONSTANT),
        mae=sum(part.absolute for part in parts) / pixels,
        blocks=len(table.blocks),
        pixels=pixels,
    )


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
    """Write cross_validation.csv and .json: each fold's scores, and each variant's pooled ones."""
    confidence = settings.diagnose.confidence
    rows = []
    variants = {name: _scores(name, folds, confidence) for name, folds in outcomes.items()}
    for name, variant in variants.items():
        for fold in variant.folds:
            rows.append(_row(name, fold.fold, " ".join(fold.tested), fold.scores))
        rows.append(_row(name, "pooled", "", variant.pooled))
    columns = "variant fold tested skill low high skill_over_training_constant mae blocks pixels"
    write_table(layout.fold_table("csv"), columns.split(), rows)
    record = CrossValidated(by, settings.searches_folds, confidence, variants)
    save(layout.fold_table("json"), record)


def describe_folds(layout: Layout) -> list[str]:
    """Sum up cross_validation.json for the terminal."""
    record = load(CrossValidated, layout.fold_table("json"))
    lines = [f"Cross-validation by {record.by}, in {layout.fold_table('csv')}:"]
    for name, variant in record.variants.items():
        if variant.pooled:
            skills = [fold.scores.skill for fold in variant.folds if fold.scores]
            interval = " to ".join(map(two_places, variant.pooled.interval or ())) or "no interval"
            lines.append(
                f"  - {name}: skill {two_places(variant.pooled.skill)} ({interval}). Its "
                f"{len(skills)} folds run from {min(skills):z.2f} to {max(skills):z.2f}."
            )
    if record.by == "scene":
        lines.append(
            "Scenes that overlap train on each other's ground, which flatters a new place."
        )
    return lines


@dataclass(frozen=True)
class Travel:
    """Skills of small networks, each against the scored site's own best constant.

    `at_home` is the same networks' on the validation ground of the sites that trained them.
    """

    skill: float
    interval: Interval | None
    at_home: float | None
    by_site: dict[str, float]
    travels: bool
    reads_altitude: bool = False
    failed_sites: list[str] = field(default_factory=list)


def travel_of(
    folds: list[FoldOutcome], trials: VariantTrials, margin: float, confidence: float
) -> Travel | None:
    """Judge whether a variant clearly beats the margin on new sites, and a constant on each."""
    away = {site: errors for fold in folds for site, errors in fold.outcome.away.items()}
    overall = pooled(away.values(), confidence)
    if overall is None:
        return None
    at_home = [errors for fold in folds for errors in fold.outcome.at_home.values()]
    home = pooled(at_home, confidence)
    each = {site: pooled([errors], confidence) for site, errors in sorted(away.items())}
    by_site = {site: errors.skill for site, errors in each.items() if errors}
    failed = [site for fold in folds if not fold.outcome.is_ok for site in fold.tested]
    is_clear = overall.interval is not None and overall.interval[0] > margin
    return Travel(
        skill=overall.skill,
        interval=overall.interval,
        at_home=home.skill if home else None,
        by_site=by_site,
        travels=is_clear and min(by_site.values()) > 0 and not failed,
        reads_altitude=trials.fitted.reads_altitude,
        failed_sites=failed,
    )


def recommended(
    travel: dict[str, Travel], trials: dict[str, VariantTrials], corrupting: list[Finding]
) -> str | None:
    """Choose the variant for a new site: the most skilled of those that travel and are sound.

    Skills at different questions do not compare, so only one question's variants compete. The
    absolute error comes first, since that is what `rate` and `fuse` need.
    """
    barred = {finding.variant for finding in corrupting}
    sound = [name for name in travel if travel[name].travels and not barred & {name, None}]
    questions = {name: trials[name].fitted.prediction_target.question for name in sound}
    asked = min(questions.values(), key=lambda question: question != "absolute", default=None)
    rivals = [name for name in sound if questions[name] == asked]
    return max(rivals, key=lambda name: travel[name].skill, default=None)


def _sentence(name: str, travelled: Travel) -> str:
    skill = with_interval(travelled.skill, travelled.interval)
    words = f"{name} on a site that it never saw: skill {skill}"
    if travelled.at_home is not None:
        words += f", against {two_places(travelled.at_home)} at home"
    outcome = "travels" if travelled.travels else "does not clearly travel"
    words += f", with small networks. It {outcome}"
    lost = [site for site, skill in travelled.by_site.items() if skill <= 0]
    if lost:
        words += f": on {name_some(lost)} a constant does as well"
    if travelled.failed_sites:
        words += f". Its training without {name_some(travelled.failed_sites)} failed"
    return f"{words}."


def travel_sentences(travel: dict[str, Travel], best: str | None) -> list[str]:
    """Say how each variant does on unseen sites, and which to use there."""
    sentences = [_sentence(name, travelled) for name, travelled in travel.items()]
    if best:
        limit = " It reads altitude, so keep to altitudes like these, or add the variant `local`."
        sentences.append(
            f"For a new site, use {best}.{limit if travel[best].reads_altitude else ''}"
        )
    elif travel and not any(travelled.travels for travelled in travel.values()):
        reads_altitude = all(travelled.reads_altitude for travelled in travel.values())
        remedy = "Add the variant `local`" if reads_altitude else "Train on more sites"
        sentences.append(f"No variant can be recommended for a new site. {remedy}.")
    return sentences
