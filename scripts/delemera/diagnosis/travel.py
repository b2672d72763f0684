"""How well each variant does on a site that it never saw, and which model to use there."""

from dataclasses import dataclass, field

from delemera.audit.findings import Finding
from delemera.core.text import name_some, two_places
from delemera.diagnosis.pooling import pooled
from delemera.diagnosis.records import FoldOutcome, VariantTrials
from delemera.scoring.intervals import Interval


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
    """A variant travels if it clearly beats the margin overall, and a constant at every site."""
    away = {site: errors for fold in folds for site, errors in fold.outcome.away.items()}
    if (overall := pooled(away.values(), confidence)) is None:
        return None
    home = pooled([one for fold in folds for one in fold.outcome.at_home.values()], confidence)
    each = {site: pooled([errors], confidence) for site, errors in sorted(away.items())}
    by_site = {site: found.skill for site, found in each.items() if found}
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
    """Skills at different questions do not compare, so the first variant's question decides.

    The absolute error comes first, since that is what `rate` and `fuse` need.
    """
    barred = {finding.variant for finding in corrupting}
    sound = [name for name, found in travel.items() if found.travels and not barred & {name, None}]
    questions = {name: trials[name].fitted.goal.question for name in sound}
    asked = min(questions.values(), key=lambda question: question != "absolute", default=None)
    rivals = [name for name in sound if questions[name] == asked]
    return max(rivals, key=lambda name: travel[name].skill, default=None)


def _sentence(name: str, found: Travel) -> str:
    words = f"{name} on a site that it never saw: skill {two_places(found.skill)}"
    if found.interval:
        words += f" ({two_places(found.interval[0])} to {two_places(found.interval[1])})"
    if found.at_home is not None:
        words += f", against {two_places(found.at_home)} at home"
    words += (
        f", with small networks. It {'travels' if found.travels else 'does not clearly travel'}"
    )
    if lost := [site for site, skill in found.by_site.items() if skill <= 0]:
        words += f": on {name_some(lost)} a constant does as well"
    if found.failed_sites:
        words += f". Its training without {name_some(found.failed_sites)} failed"
    return f"{words}."


def travel_sentences(travel: dict[str, Travel], best: str | None) -> list[str]:
    sentences = [_sentence(name, found) for name, found in travel.items()]
    if best:
        limit = " It reads altitude, so keep to altitudes like these, or add the variant `local`."
        sentences.append(
            f"For a new site, use {best}.{limit if travel[best].reads_altitude else ''}"
        )
    elif travel and not any(found.travels for found in travel.values()):
        reads_altitude = all(found.reads_altitude for found in travel.values())
        remedy = "Add the variant `local`" if reads_altitude else "Train on more sites"
        sentences.append(f"No variant can be recommended for a new site. {remedy}.")
    return sentences
