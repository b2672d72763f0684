"""A variant's trials as scores and learning curves with intervals, before any rule is applied."""

import math
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from delemera.diagnosis.comparisons import (
    ExploredGain,
    StepCost,
    explored_gain,
    step_costs,
    training_costs,
)
from delemera.diagnosis.plan import CONTROL_NAMES, FEWEST_STOCK_STEPS, SHUFFLED_CONTROL
from delemera.diagnosis.records import CurveRuns, SearchProgress, TrialOutcome, VariantTrials
from delemera.locations import BASE, MEDIAN
from delemera.scoring.chips import Breakdown, PredictorScores
from delemera.scoring.intervals import Difference, Interval, gain_interval
from delemera.scoring.scores import CONSTANT, NETWORK, ErrorTable, TestScores, skill


@dataclass(frozen=True)
class CurvePoint:
    """`at` is the steps, or the share of the training blocks. The skill is the runs' mean."""

    at: float
    skill: float
    interval: Interval | None
    runs: int


@dataclass(frozen=True)
class Curve:
    """`gain` is the last leg's. It `rises` if that is clear, and large for the leg's length."""

    points: list[CurvePoint]
    gain: float
    interval: Interval | None
    rises: bool


def _curve(
    errors: dict[float, list[np.ndarray]], constant: np.ndarray, least: float, confidence: float
) -> Curve | None:
    """`errors` has each run's by block, at each point. `least` is the gain for each doubling."""
    means = {at: np.mean(runs, axis=0) for at, runs in sorted(errors.items()) if runs}
    if len(means) < 2 or not constant.sum():
        return None
    points = [
        CurvePoint(
            at,
            skill(float(mean.sum()), float(constant.sum())),
            gain_interval(constant - mean, constant, confidence),
            len(errors[at]),
        )
        for at, mean in means.items()
    ]
    before, last = points[-2:]
    gain = last.skill - before.skill
    interval = gain_interval(means[before.at] - means[last.at], constant, confidence)
    is_large = gain >= least * math.log2(last.at / before.at)
    return Curve(points, gain, interval, is_large and interval is not None and interval[0] > 0)


def _runs_over_steps(trials: VariantTrials, champion: TrialOutcome) -> list[TrialOutcome]:
    """A searched champion inherits weights, which a short leg would credit to its steps."""
    runs = [run for point in trials.steps_curve for run in point.runs]
    is_far_longer = (champion.steps or 0) >= 2 * max(run.steps or 0 for run in runs)
    return [*runs, champion] if trials.search is None or is_far_longer else runs


def learning_curves(
    trials: VariantTrials, margin: float, confidence: float
) -> tuple[Curve | None, Curve | None]:
    """Over steps, and over ground."""
    if trials.champion is None or not trials.champion.test or not trials.steps_curve:
        return None, None
    tested = trials.champion.test
    blocks = sorted(tested["constant"].blocks)

    def by_block(errors: dict[str, float]) -> np.ndarray:
        return np.array([errors[block] for block in blocks])

    def finished(point: CurveRuns) -> list[np.ndarray]:
        return [by_block(run.test["network"].blocks) for run in point.runs if run.test]

    over_steps: dict[float, list[np.ndarray]] = {}
    for run in _runs_over_steps(trials, trials.champion):
        if run.test and run.steps:
            over_steps.setdefault(run.steps, []).append(by_block(run.test["network"].blocks))
    over_ground = {p.share: finished(p) for p in [*trials.ground_curve, trials.steps_curve[-1]]}
    if trials.search is None:
        over_ground[1].append(by_block(tested[NETWORK].blocks))
    constant = by_block(tested["constant"].blocks)
    return (
        _curve(over_steps, constant, margin / 3, confidence),
        _curve(over_ground, constant, margin / 2, confidence) if over_ground[1] else None,
    )


_CONTROL_SKILL = 0.25
_FAIR_STEPS = 50
STOCK = "stock_tiramisu"
BASELINE_NAMES = {
    "constant": "constant",
    "height_lookup": "height lookup",
    "roughness": "roughness bins",
    "slope": "slope bins",
    "curvature": "curvature bins",
    "left_right": "left-right disagreement",
    STOCK: "stock Tiramisu",
    "trees": "boosted trees",
    "raw_trees": "raw-chip trees",
    "others_median": "other DSMs' median",
    BASE: "base model",
}
# These see what the network sees. The others read the chips before any preprocessing.
OWN_INPUTS = ("trees", STOCK)


@dataclass(frozen=True)
class Control:
    """`passed` is None where the machine failed, which says nothing about the trainer."""

    status: str
    skill: float | None
    passed: bool | None


@dataclass(frozen=True)
class BaselineScores(TestScores):
    """`gap` is the champion's skill less this one's, and `network_lead` is its interval."""

    interval: Interval | None = None
    network_lead: Interval | None = None
    as_good: bool = False
    steps: int | None = None
    moderate_skill: float | None = None
    gap: float = 0.0

    def is_above(self, skill: float) -> bool:
        return self.interval is not None and self.interval[0] > skill

    def leads_by(self, least: float) -> bool:
        return self.network_lead is not None and self.network_lead[1] < 0 and self.gap <= -least

    @property
    def is_quotable(self) -> bool:
        return self.steps is None or self.steps >= FEWEST_STOCK_STEPS


@dataclass(frozen=True)
class Suspect:
    chip: int
    scene: str


@dataclass(frozen=True)
class Loss:
    effect: float
    interval: Interval

    def is_clear(self, least: float) -> bool:
        return self.interval[0] > 0 and self.effect >= least


@dataclass(frozen=True)
class Fusion:
    """Errors on test ground, as shares of the median's. `lead` is the interval of base less own."""

    error: float
    base_error: float
    lead: Interval | None

    @property
    def beats_base(self) -> bool:
        return self.lead is not None and self.lead[0] > 0


def _fusion(errors: dict[str, dict[str, float]], confidence: float) -> Fusion | None:
    if not errors or not sum(errors[MEDIAN].values()):
        return None
    blocks = sorted(errors[MEDIAN])
    own, base, median = (
        np.array([errors[name][block] for block in blocks]) for name in (NETWORK, BASE, MEDIAN)
    )
    lead = gain_interval(base - own, median, confidence)
    return Fusion(float(own.sum() / median.sum()), float(base.sum() / median.sum()), lead)


@dataclass(frozen=True)
class Evidence(TestScores):
    """The scores are the champion's. `preprocessing_loss` is what the trees lose to it."""

    question: str = ""
    interval: Interval | None = None
    test_blocks: int = 0
    baselines: dict[str, BaselineScores] = field(default_factory=dict)
    controls: dict[str, Control] = field(default_factory=dict)
    search: SearchProgress | None = None
    failed_runs: int = 0
    moderate_skill: float | None = None
    breakdown: Breakdown | None = None
    suspect_chips: list[Suspect] = field(default_factory=list)
    steps_curve: Curve | None = None
    ground_curve: Curve | None = None
    step_costs: list[StepCost] = field(default_factory=list)
    preprocessing_loss: Loss | None = None
    training_costs: dict[str, Difference] = field(default_factory=dict)
    explored: ExploredGain | None = None
    training_blocks: int | None = None
    fusion: Fusion | None = None
    # The steps that its network got and was to get, if its FLOPs ran out early.
    cut_short: tuple[int, int] | None = None

    @property
    def quotable(self) -> dict[str, BaselineScores]:
        """The baselines, less a stock network that was hardly trained."""
        return {name: scores for name, scores in self.baselines.items() if scores.is_quotable}

    def best_rival(self, above: float) -> tuple[str, BaselineScores] | None:
        """The best baseline whose skill is clearly above that."""
        # The base model learned from other ground, so it says nothing of this training.
        rivals = [r for r in self.quotable.items() if r[0] != BASE and r[1].is_above(above)]
        return max(rivals, key=lambda rival: rival[1].skill or 0, default=None)


def _control(name: str, outcome: TrialOutcome, margin: float) -> Control:
    if outcome.validation is None:
        is_trainers = outcome.status == "diverged" and name != SHUFFLED_CONTROL
        return Control(outcome.status, None, False if is_trainers else None)
    skill = outcome.validation.skill
    return Control(
        "ok", skill, skill < margin if name == SHUFFLED_CONTROL else skill >= _CONTROL_SKILL
    )


def _table(tested: dict[str, PredictorScores]) -> ErrorTable:
    return ErrorTable.of({name: scores.blocks for name, scores in tested.items()})


def _baselines(tested: dict[str, PredictorScores], confidence: float) -> dict[str, BaselineScores]:
    """Each with intervals from the same blocks and pixels as the network beside it."""
    table = _table(tested)
    baselines = {}
    for name in (name for name in tested if name != NETWORK):
        lead = table.lead(NETWORK, name, confidence)
        baselines[name] = BaselineScores(
            **asdict(tested[name].scores),
            interval=table.interval(name, confidence),
            network_lead=lead,
            as_good=lead is not None and lead[0] <= 0,
            moderate_skill=tested[name].moderate_skill,
            gap=(tested["network"].scores.skill or 0) - (tested[name].scores.skill or 0),
        )
    return baselines


def _preprocessing_loss(references: dict[str, PredictorScores], confidence: float) -> Loss | None:
    table = _table(references)
    interval = table.lead("raw_trees", "trees", confidence)
    if interval is None or not table.total(CONSTANT).error:
        return None
    return Loss(table.skill("raw_trees") - table.skill("trees"), interval)


def _cut_short(trials: VariantTrials) -> tuple[int, int] | None:
    """A control trains the champion's network on a birth's budget."""
    control = trials.learns_planted_target
    steps = control.steps if control else None
    asked = trials.asked_steps or 0
    return (steps, asked) if steps and steps < min(_FAIR_STEPS, asked / 2) else None


def weigh(trials: VariantTrials, margin: float, confidence: float) -> Evidence:
    controls = {name: getattr(trials, name) for name in CONTROL_NAMES}
    evidence = Evidence(
        question=trials.fitted.prediction_target.question,
        controls={
            name: _control(name, control, margin) for name, control in controls.items() if control
        },
        search=trials.search,
        failed_runs=sum(not run.is_ok for run in trials.paired),
        step_costs=step_costs(trials, margin, confidence),
        training_costs=training_costs(trials, confidence),
        explored=explored_gain(trials, confidence),
        training_blocks=trials.inspection.training_blocks if trials.inspection else None,
        cut_short=_cut_short(trials),
    )
    champion = trials.champion
    if champion is None or not champion.test:
        return evidence
    baselines = _baselines(champion.test, confidence)
    loss = None
    if trials.stock and trials.stock.test:
        tested = {name: champion.test[name] for name in ("network", "constant")}
        stock = _baselines(tested | {STOCK: trials.stock.test["network"]}, confidence)[STOCK]
        baselines[STOCK] = replace(stock, steps=trials.stock.steps)
    if champion.references:
        references = _baselines(champion.references, confidence)
        baselines |= {
            name: references[name]
            for name in BASELINE_NAMES
            if name in references.keys() - baselines.keys()
        }
        loss = _preprocessing_loss(champion.references, confidence)
    if champion.beside_base:
        baselines[BASE] = _baselines(champion.beside_base, confidence)[BASE]
    table = _table(champion.test)
    steps_curve, ground_curve = learning_curves(trials, margin, confidence)
    return replace(
        evidence,
        **asdict(champion.test["network"].scores),
        interval=table.interval(NETWORK, confidence),
        test_blocks=len(table.blocks),
        baselines=baselines,
        moderate_skill=champion.test["network"].moderate_skill,
        breakdown=champion.breakdown,
        suspect_chips=[Suspect(suspect.chip, suspect.scene) for suspect in champion.suspects],
        steps_curve=steps_curve,
        ground_curve=ground_curve,
        preprocessing_loss=loss,
        fusion=_fusion(champion.fusions, confidence),
    )
