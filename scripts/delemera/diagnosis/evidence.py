"""A variant's trials as scores with intervals, before any rule is applied to them."""

from dataclasses import asdict, dataclass, field, replace

import numpy as np

from delemera.diagnosis.plan import CONTROL_NAMES, SHUFFLED_CONTROL
from delemera.diagnosis.records import SearchProgress, Tested, TrialOutcome, VariantTrials
from delemera.diagnosis.statistics import Interval, gain_interval
from delemera.training.tasks import TestScores

_CONTROL_SKILL = 0.25
STOCK = "stock_tiramisu"


@dataclass(frozen=True)
class Control:
    """`passed` is None where the machine failed, which says nothing about the trainer."""

    status: str
    skill: float | None
    passed: bool | None


@dataclass(frozen=True)
class BaselineScores(TestScores):
    """`network_lead` is an interval for the champion's skill less this one's."""

    interval: Interval | None = None
    network_lead: Interval | None = None
    as_good: bool = False
    steps: int | None = None

    def is_above(self, skill: float) -> bool:
        return self.interval is not None and self.interval[0] > skill


@dataclass(frozen=True)
class Evidence(TestScores):
    """The scores are the champion's."""

    question: str = ""
    interval: Interval | None = None
    test_blocks: int = 0
    baselines: dict[str, BaselineScores] = field(default_factory=dict)
    controls: dict[str, Control] = field(default_factory=dict)
    search: SearchProgress | None = None
    failed_runs: int = 0


def _control(name: str, outcome: TrialOutcome, margin: float) -> Control:
    if outcome.validation is None:
        is_trainers = outcome.status == "diverged" and name != SHUFFLED_CONTROL
        return Control(outcome.status, None, False if is_trainers else None)
    skill = outcome.validation.skill
    return Control(
        "ok", skill, skill < margin if name == SHUFFLED_CONTROL else skill >= _CONTROL_SKILL
    )


def _with_scores(evidence: Evidence, tested: dict[str, Tested], confidence: float) -> Evidence:
    """The champion's scores and each baseline's, with intervals from the same blocks."""
    blocks = sorted(tested["network"].blocks)
    errors = {name: np.array([one.blocks[b] for b in blocks]) for name, one in tested.items()}
    constant, baselines = errors["constant"], {}
    for name in [name for name in tested if name != "network"]:
        lead = gain_interval(errors[name] - errors["network"], constant, confidence)
        baselines[name] = BaselineScores(
            **asdict(tested[name].scores),
            interval=gain_interval(constant - errors[name], constant, confidence),
            network_lead=lead,
            as_good=lead is not None and lead[0] <= 0,
        )
    return replace(
        evidence,
        **asdict(tested["network"].scores),
        interval=gain_interval(constant - errors["network"], constant, confidence),
        test_blocks=len(blocks),
        baselines=baselines,
    )


def weigh(trials: VariantTrials, margin: float, confidence: float) -> Evidence:
    controls = {name: getattr(trials, name) for name in CONTROL_NAMES}
    evidence = Evidence(
        question=trials.fitted.goal.question,
        controls={name: _control(name, one, margin) for name, one in controls.items() if one},
        search=trials.search,
        failed_runs=sum(not run.is_ok for run in trials.paired),
    )
    if trials.champion is None or not trials.champion.test:
        return evidence
    if trials.stock is None or not trials.stock.test:
        return _with_scores(evidence, trials.champion.test, confidence)
    tested = trials.champion.test | {STOCK: trials.stock.test["network"]}
    evidence = _with_scores(evidence, tested, confidence)
    evidence.baselines[STOCK] = replace(evidence.baselines[STOCK], steps=trials.stock.steps)
    return evidence
