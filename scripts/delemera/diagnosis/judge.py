"""The verdict on one variant, or on a user's own model. docs/verdict.md gives the rules."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from delemera.audit.findings import Finding
from delemera.config.search import FEWEST_TEST_BLOCKS
from delemera.core.text import two_places, with_interval
from delemera.dataset.given_predictions import PredictionCheck
from delemera.diagnosis.evidence import (
    BASELINE_NAMES,
    OWN_INPUTS,
    BaselineScores,
    Evidence,
    Suspect,
    error_table,
    weigh,
)
from delemera.diagnosis.plan import SHUFFLED_CONTROL
from delemera.diagnosis.records import CHAMPION, OwnPredictions, VariantTrials
from delemera.scoring.chips import Breakdown
from delemera.scoring.scores import NETWORK, ErrorTable, Interval

_FAILURES = {
    "fits_one_batch": "could not fit a single batch",
    "learns_planted_target": "could not learn a planted target",
    "no_skill_when_shuffled": "showed skill on shuffled targets",
}
_TRY_AGAIN = "See logs/trials.log, mend the cause, and run again with `--forcerun run_trials`."
_FEWEST_TRAINING_BLOCKS = 10
_CONTINUE = "The same command continues the search."
LimitedBy = Literal["labels", "preprocessing", "model", "ground", "inputs"]


@dataclass(frozen=True, kw_only=True)
class Decision:
    verdict: Literal["learnable", "no_signal", "inconclusive", "trainer_fault"]
    reason: str
    next: str = ""


@dataclass(frozen=True, kw_only=True)
class VariantVerdict(Evidence, Decision):
    """One of verdict.json's `variants`."""

    limited_by: LimitedBy | None = None
    limit_reason: str = ""


def of_skill(effect: float, interval: Interval | None) -> str:
    """Spell a difference in skill, as in "0.20 of skill (0.18 to 0.22)"."""
    low, high = interval or (effect, effect)
    return f"{effect:z.2f} of skill ({low:z.2f} to {high:z.2f})"


def _unsure(reason: str, to_do: str) -> Decision:
    return Decision(verdict="inconclusive", reason=reason, next=to_do)


def _trainer_fault(reason: str) -> Decision:
    to_do = "Check `search.genes` (the learning rate first) and the `training` budget."
    return Decision(verdict="trainer_fault", reason=reason, next=to_do)


def _more_ground(evidence: Evidence, margin: float) -> str:
    """The interval narrows with the square root of the number of blocks."""
    assert evidence.interval is not None and evidence.skill is not None
    low, high = evidence.interval
    skill = evidence.skill
    reach = skill - low if skill > margin else high - skill
    needed = evidence.test_blocks * (reach / max(abs(skill - margin), 1e-6)) ** 2
    if needed > 100 * evidence.test_blocks:
        return "More ground will hardly settle it. Train for longer, or change `diagnose.margin`."
    return (
        f"About {math.ceil(needed) + 1} test blocks would settle it, where there are "
        f"{evidence.test_blocks}: add ground. Longer training may also."
    )


def _failures(controls: list[str]) -> str:
    return f"the network {' and '.join(_FAILURES[name] for name in controls)}"


def _no_fair_trial(cut_short: tuple[int, int]) -> str:
    steps, asked = cut_short
    return f"the network had no fair trial, since its size left it {steps} of its {asked} steps"


def _decide(evidence: Evidence, skill: float, margin: float) -> Decision:
    failed = evidence.failed_controls
    interval = evidence.interval if evidence.test_blocks >= FEWEST_TEST_BLOCKS else None
    if interval and interval[0] > margin and SHUFFLED_CONTROL not in failed:
        if evidence.controls[SHUFFLED_CONTROL].passed is None:
            return _unsure("there is skill, but a control did not finish", _TRY_AGAIN)
        reason = f"its skill is clearly above the margin of {margin:g}"
        return Decision(verdict="learnable", reason=reason)
    if evidence.cut_short and SHUFFLED_CONTROL not in failed:
        more = "Raise `training.max_gflops`, or set it to null."
        return _unsure(_no_fair_trial(evidence.cut_short), more)
    if failed:
        return _trainer_fault(f"{_failures(failed)}, so the data cannot be judged")
    if interval is None:
        blocks = evidence.test_blocks
        why = f"a verdict needs {FEWEST_TEST_BLOCKS} test blocks, and this ground has {blocks}"
        return _unsure(why, "Add ground, or lower `chips.size` for smaller blocks.")
    if skill < -margin and interval[1] < 0:
        return _trainer_fault("the network does clearly worse than a constant")
    if interval[1] < margin and (rival := evidence.best_rival(margin)):
        return _missed_signal(evidence, *rival, margin)
    if interval[1] >= margin:
        return _unsure(
            f"the interval holds the margin of {margin:g}", _more_ground(evidence, margin)
        )
    return _without_skill(evidence, margin)


def _missed_signal(evidence: Evidence, name: str, rival: BaselineScores, margin: float) -> Decision:
    why = f"the {BASELINE_NAMES[name]} baseline has a skill of {rival.skill:.2f}"
    trees = evidence.baselines.get("trees")
    loss = evidence.preprocessing_loss
    if trees and not trees.is_above(margin) and loss and loss.is_clear(margin):
        return _unsure(f"{why}, and the preprocessing removes that signal", "Mend the findings.")
    if trees and not trees.is_above(margin):
        return _unsure(
            f"{why}, which no learner finds in this variant's inputs", "Add to its `inputs`."
        )
    return _trainer_fault(f"{why}, and the network misses that signal")


def _without_skill(evidence: Evidence, margin: float) -> Decision:
    """The data is blamed only when nothing else can explain it."""
    search = evidence.search
    more = "Train for longer, add inputs, or lower `diagnose.margin` if so little is of use."
    if evidence.interval and evidence.interval[0] > 0:
        return _unsure(f"its skill is weak: above zero, and below the margin of {margin:g}", more)
    # A table that only repeats the constant can differ from it by a hair, in every block.
    rival = evidence.best_rival(margin / 10)
    if rival:
        return _unsure(f"the {BASELINE_NAMES[rival[0]]} baseline finds a weak signal", more)
    if any(control.passed is None for control in evidence.controls.values()):
        return _unsure("there is no skill, but a control did not finish", _TRY_AGAIN)
    if search and search.short_of_budget:
        why = "there is no skill yet, but the search stopped short of its budget"
        return _unsure(why, _CONTINUE)
    if search and 2 * search.failed > search.births:
        why = f"there is no skill, but {search.failed} of {search.births} births failed"
        return _unsure(why, "The journal gives their errors. Mend the cause.")
    return Decision(
        verdict="no_signal",
        reason=f"its skill is clearly below the margin of {margin:g}, and the trainer passed its "
        "controls",
        next="Mend the findings, if any. Then try other inputs or another target.",
    )


def _without_champion(trials: VariantTrials) -> Decision:
    if trials.search and trials.champion is None:
        return _unsure("the search has no finished champion yet", _CONTINUE)
    outcomes = [trials.champion] if trials.champion else trials.paired
    statuses = sorted({outcome.status for outcome in outcomes})
    if statuses == ["ok"]:
        return _unsure("no test pixel has a known target", "Check the `water` masks.")
    why = f"training failed ({', '.join(statuses)}), which is no evidence against the data"
    if statuses == ["diverged"]:
        return _trainer_fault(why)
    error = next(
        (outcome.error for outcome in outcomes if outcome.status == "error" and outcome.error), None
    )
    last_line = f"It ended with: {error.strip().splitlines()[-1]} " if error else ""
    return _unsure(f"{why} or the model", last_line + _TRY_AGAIN)


def judge_variant(trials: VariantTrials, margin: float, confidence: float) -> VariantVerdict:
    """Weigh a variant's trials, and decide whether its error can be learned."""
    evidence = weigh(trials, margin, confidence)
    decision = (
        _without_champion(trials)
        if evidence.skill is None
        else _decide(evidence, evidence.skill, margin)
    )
    return VariantVerdict(**vars(decision), **vars(evidence))


# One bad scene among hundreds is a finding, and not yet the answer.
_LEAST_CORRUPTING_IMPACT = 0.01
Limit = tuple[LimitedBy | None, str]


def corrupting(findings: list[Finding]) -> list[Finding]:
    """Pick the findings that make enough of the scores untrue to decide the answer."""
    return [f for f in findings if f.corrupts_scores and f.impact >= _LEAST_CORRUPTING_IMPACT]


def _by_findings(name: str, findings: list[Finding]) -> Limit | None:
    for finding in corrupting(findings):
        if finding.variant in (None, name):
            return "labels", f"the finding `{finding.kind}` makes its scores untrue"
    for finding in findings:
        if finding.variant == name and finding.kind in ("preprocessing", "normalization"):
            whole = "the normalisation" if finding.kind == "normalization" else "the whole chain"
            what = f"the step `{finding.step}`" if finding.step else whole
            return "preprocessing", f"{what} clearly costs skill"
    for finding in findings:
        if finding.variant == name and finding.kind == "training":
            return "model", f"`{finding.step}` clearly costs skill"
    return None


def _by_model(variant: VariantVerdict, margin: float) -> Limit | None:
    if variant.cut_short:
        return "model", _no_fair_trial(variant.cut_short)
    failed = [name for name in variant.failed_controls if name != SHUFFLED_CONTROL]
    if failed:
        return "model", _failures(failed)
    # On so little, trees beat any network and more steps help, whatever the network.
    blocks = variant.training_blocks
    if blocks is not None and blocks < _FEWEST_TRAINING_BLOCKS:
        return "ground", f"only {blocks} blocks of ground train"
    for name in OWN_INPUTS:
        rival = variant.quotable.get(name)
        if rival and rival.clearly_leads and rival.gap <= -margin / 2:
            rival_name = f"the {BASELINE_NAMES[name]} baseline"
            return "model", f"{rival_name} reaches {rival.skill:.2f} with the same inputs"
    if variant.verdict == "trainer_fault":
        return "model", variant.reason
    return None


def _by_curves(variant: VariantVerdict) -> Limit:
    steps = variant.steps_curve
    ground = variant.ground_curve
    if variant.test_blocks < FEWEST_TEST_BLOCKS:
        return None, "there are too few test blocks to tell"
    from_ground = ground.gain if ground and ground.rises else 0
    if steps and steps.rises and steps.gain >= from_ground:
        before, last = steps.points[-2:]
        rise = of_skill(steps.gain, steps.interval)
        return "model", f"going from {before.at:g} to {last.at:g} steps still adds {rise}"
    if ground and ground.rises:
        rise = of_skill(ground.gain, ground.interval)
        return "ground", f"the second half of the training ground still adds {rise}"
    if not steps or not ground or "trees" not in variant.baselines:
        return None, "the learning curves were not measured"
    trees = "boosted trees on the same inputs are not far ahead"
    return "inputs", f"{trees}, and neither more steps nor more ground clearly helps"


def with_limit(
    name: str, variant: VariantVerdict, findings: list[Finding], margin: float
) -> VariantVerdict:
    """Add what limits the variant's skill: a finding, the model, or what the curves show."""
    limit, why = _by_findings(name, findings) or _by_model(variant, margin) or _by_curves(variant)
    return replace(variant, limited_by=limit, limit_reason=why)


Answer = Literal["no_skill", "behind", "as_good", "ahead", "no_signal", "inconclusive"]
_IN_WORDS: dict[Answer, str] = {
    "no_skill": "has no skill, though the data can be learned. Its model or training is at fault",
    "behind": "misses skill that the data holds. Its preprocessing, model or training is at fault",
    "as_good": "is as good as our network. Its model is not what holds it back",
    "ahead": "is clearly better than our network",
    "no_signal": "has no skill, and nor has our network. The data is at fault",
    "inconclusive": "cannot be judged yet",
}


@dataclass(frozen=True)
class PredictionVerdict:
    """One of verdict.json's `predictions`. `lead` is that of `variant`'s champion.

    `cover` is the share of the test pixels that it predicts. With a `reason`, it has no scores.
    """

    verdict: Answer
    variant: str
    skill: float | None = None
    interval: Interval | None = None
    lead: float | None = None
    lead_interval: Interval | None = None
    test_blocks: int = 0
    mae: float | None = None
    moderate_skill: float | None = None
    breakdown: Breakdown | None = None
    suspect_chips: list[Suspect] = field(default_factory=list)
    cover: float | None = None
    reason: str = ""

    def sentence(self, name: str) -> str:
        """Give the verdict on the model `name` in words."""
        if self.reason:
            return f"Your model `{name}` gets no score: {self.reason}"
        words = f"Your model `{name}` {_IN_WORDS[self.verdict]}."
        if self.skill is None or self.lead is None:
            return f"{words} It predicts no test pixel."
        words += (
            f" On {self.test_blocks} test blocks its skill is "
            f"{with_interval(self.skill, self.interval)}, and that of variant {self.variant} is "
            f"{two_places(self.skill + self.lead)}."
        )
        if self.cover is not None and round(self.cover, 2) < 1:
            words += (
                f" Both are scored on the {self.cover:.0%} of the test pixels that it predicts."
            )
        return words


def _answer(table: ErrorTable, ours: VariantVerdict, margin: float, confidence: float) -> Answer:
    interval = table.interval(NETWORK, confidence)
    lead = table.lead(CHAMPION, NETWORK, confidence)
    if interval is None or lead is None or len(table.blocks) < FEWEST_TEST_BLOCKS:
        return "inconclusive"
    gap = table.skill(CHAMPION) - table.skill(NETWORK)
    if lead[0] > 0 and gap >= margin / 2 and ours.verdict == "learnable":
        return "no_skill" if interval[0] <= 0 and table.skill(NETWORK) < margin else "behind"
    if interval[0] <= margin:
        has_none = interval[1] < margin and ours.verdict == "no_signal"
        return "no_signal" if has_none else "inconclusive"
    return "ahead" if lead[1] < 0 and gap <= -margin / 2 else "as_good"


def judge_predictions(
    own: OwnPredictions,
    check: PredictionCheck,
    variant: str,
    ours: VariantVerdict,
    margin: float,
    confidence: float,
) -> PredictionVerdict:
    """Compare a user's predictions with the champion of `variant`, if they pass their check."""
    if check.fault or not own.tested:
        return PredictionVerdict("inconclusive", variant, cover=check.cover, reason=check.fault)
    table = error_table(own.tested)
    theirs = own.tested[NETWORK]
    return PredictionVerdict(
        verdict=_answer(table, ours, margin, confidence),
        variant=variant,
        skill=theirs.scores.skill,
        interval=table.interval(NETWORK, confidence),
        lead=table.skill(CHAMPION) - table.skill(NETWORK),
        lead_interval=table.lead(CHAMPION, NETWORK, confidence),
        test_blocks=len(table.blocks),
        mae=theirs.scores.mae,
        moderate_skill=theirs.moderate_skill,
        breakdown=own.breakdown,
        suspect_chips=[Suspect(suspect.chip, suspect.scene) for suspect in own.suspects],
        cover=check.cover,
    )
