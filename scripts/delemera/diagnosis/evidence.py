"""A variant's trials as scores with intervals, before any rule is applied to them."""

from dataclasses import asdict, dataclass, field, replace

from delemera.diagnosis.curves import Curve, learning_curves
from delemera.diagnosis.plan import CONTROL_NAMES, SHUFFLED_CONTROL
from delemera.diagnosis.records import SearchProgress, TrialOutcome, VariantTrials
from delemera.diagnosis.step_costs import StepCost, step_costs
from delemera.scoring.chips import Breakdown, Tested
from delemera.scoring.intervals import Interval
from delemera.scoring.scores import CONSTANT, NETWORK, ErrorTable, TestScores

_CONTROL_SKILL = 0.25
STOCK = "stock_tiramisu"
# With fewer, the stock network has barely left its start.
_STOCK_TRAINED_STEPS = 300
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
        return self.steps is None or self.steps >= _STOCK_TRAINED_STEPS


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

    @property
    def quotable(self) -> dict[str, BaselineScores]:
        """The baselines, less a stock network that was hardly trained."""
        return {name: scores for name, scores in self.baselines.items() if scores.is_quotable}

    def best_rival(self, above: float) -> tuple[str, BaselineScores] | None:
        """The best baseline whose skill is clearly above that."""
        rivals = [rival for rival in self.quotable.items() if rival[1].is_above(above)]
        return max(rivals, key=lambda rival: rival[1].skill or 0, default=None)


def _control(name: str, outcome: TrialOutcome, margin: float) -> Control:
    if outcome.validation is None:
        is_trainers = outcome.status == "diverged" and name != SHUFFLED_CONTROL
        return Control(outcome.status, None, False if is_trainers else None)
    skill = outcome.validation.skill
    return Control(
        "ok", skill, skill < margin if name == SHUFFLED_CONTROL else skill >= _CONTROL_SKILL
    )


def _table(tested: dict[str, Tested]) -> ErrorTable:
    return ErrorTable.of({name: scores.blocks for name, scores in tested.items()})


def _baselines(tested: dict[str, Tested], confidence: float) -> dict[str, BaselineScores]:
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


def _preprocessing_loss(references: dict[str, Tested], confidence: float) -> Loss | None:
    table = _table(references)
    interval = table.lead("raw_trees", "trees", confidence)
    if interval is None or not table.total(CONSTANT).error:
        return None
    return Loss(table.skill("raw_trees") - table.skill("trees"), interval)


def weigh(trials: VariantTrials, margin: float, confidence: float) -> Evidence:
    controls = {name: getattr(trials, name) for name in CONTROL_NAMES}
    evidence = Evidence(
        question=trials.fitted.goal.question,
        controls={name: _control(name, one, margin) for name, one in controls.items() if one},
        search=trials.search,
        failed_runs=sum(not run.is_ok for run in trials.paired),
        step_costs=step_costs(trials, margin, confidence),
    )
    if (champion := trials.champion) is None or not champion.test:
        return evidence
    baselines, loss = _baselines(champion.test, confidence), None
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
        suspect_chips=[Suspect(one.chip, one.scene) for one in champion.suspects],
        steps_curve=steps_curve,
        ground_curve=ground_curve,
        preprocessing_loss=loss,
    )
