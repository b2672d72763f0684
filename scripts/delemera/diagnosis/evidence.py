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
from delemera.diagnosis.records import SearchProgress, TrialOutcome, VariantTrials
from delemera.locations import BASE, MEDIAN
from delemera.scoring.chips import Breakdown, PredictorScores
from delemera.scoring.scores import (
    CONSTANT,
    NETWORK,
    Difference,
    ErrorTable,
    Interval,
    TestScores,
    gain_interval,
    skill,
)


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


def _learning_curves(
    trials: VariantTrials, champion: TrialOutcome, margin: float, confidence: float
) -> tuple[Curve | None, Curve | None]:
    """Give the curve over steps, and the curve over ground."""
    if not trials.steps_curve:
        return None, None
    table = error_table(champion.test)
    blocks = table.blocks

    def errors(run: TrialOutcome) -> np.ndarray:
        return np.array([run.test[NETWORK].blocks[block] for block in blocks])

    over_steps: dict[float, list[np.ndarray]] = {}
    for run in _runs_over_steps(trials, champion):
        if run.test and run.steps:
            over_steps.setdefault(run.steps, []).append(errors(run))
    points = [*trials.ground_curve, trials.steps_curve[-1]]
    over_ground = {p.share: [errors(run) for run in p.runs if run.test] for p in points}
    if trials.search is None:
        over_ground[1].append(errors(champion))
    constant = table.by_block(CONSTANT)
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
        """Tell whether its whole interval lies above `skill`."""
        return self.interval is not None and self.interval[0] > skill

    @property
    def clearly_leads(self) -> bool:
        """Whether it is clearly better than the network."""
        return self.network_lead is not None and self.network_lead[1] < 0


@dataclass(frozen=True)
class Suspect:
    chip: int
    scene: str


@dataclass(frozen=True)
class Loss:
    effect: float
    interval: Interval

    def is_clear(self, least: float) -> bool:
        """Tell whether the loss is clearly above zero, and no smaller than `least`."""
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
    table = ErrorTable.of(errors)
    if not table.total(MEDIAN).error:
        return None
    own, base, median = map(table.by_block, (NETWORK, BASE, MEDIAN))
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
        baselines = self.baselines.items()
        return {n: b for n, b in baselines if b.steps is None or b.steps >= FEWEST_STOCK_STEPS}

    @property
    def failed_controls(self) -> list[str]:
        return [name for name, control in self.controls.items() if control.passed is False]

    def best_rival(self, above: float) -> tuple[str, BaselineScores] | None:
        """Find the best baseline whose skill is clearly above `above`."""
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


def error_table(tested: dict[str, PredictorScores]) -> ErrorTable:
    """Put predictors' summed errors by block into one table."""
    return ErrorTable.of({name: scores.blocks for name, scores in tested.items()})


def _baselines(tested: dict[str, PredictorScores], confidence: float) -> dict[str, BaselineScores]:
    """Each with intervals from the same blocks and pixels as the network beside it."""
    table = error_table(tested)
    baselines = {}
    for name in (name for name in tested if name != NETWORK):
        lead = table.lead(NETWORK, name, confidence)
        baselines[name] = BaselineScores(
            **asdict(tested[name].scores),
            interval=table.interval(name, confidence),
            network_lead=lead,
            as_good=lead is not None and lead[0] <= 0,
            moderate_skill=tested[name].moderate_skill,
            gap=(tested[NETWORK].scores.skill or 0) - (tested[name].scores.skill or 0),
        )
    return baselines


def _preprocessing_loss(references: dict[str, PredictorScores], confidence: float) -> Loss | None:
    table = error_table(references)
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
    """Turn a variant's trials into scores, learning curves and costs, with their intervals."""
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
        tested = {name: champion.test[name] for name in (NETWORK, CONSTANT)}
        stock = _baselines(tested | {STOCK: trials.stock.test[NETWORK]}, confidence)[STOCK]
        baselines[STOCK] = replace(stock, steps=trials.stock.steps)
    if champion.references:
        references = _baselines(champion.references, confidence)
        baselines |= {name: references[name] for name in ("trees", "raw_trees")}
        loss = _preprocessing_loss(champion.references, confidence)
    if champion.beside_base:
        baselines[BASE] = _baselines(champion.beside_base, confidence)[BASE]
    table = error_table(champion.test)
    steps_curve, ground_curve = _learning_curves(trials, champion, margin, confidence)
    return replace(
        evidence,
        **asdict(champion.test[NETWORK].scores),
        interval=table.interval(NETWORK, confidence),
        test_blocks=len(table.blocks),
        baselines=baselines,
        moderate_skill=champion.test[NETWORK].moderate_skill,
        breakdown=champion.breakdown,
        suspect_chips=[Suspect(suspect.chip, suspect.scene) for suspect in champion.suspects],
        steps_curve=steps_curve,
        ground_curve=ground_curve,
        preprocessing_loss=loss,
        fusion=_fusion(champion.fusions, confidence),
    )
