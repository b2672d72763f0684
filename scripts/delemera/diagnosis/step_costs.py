"""Which of the user's steps costs skill. docs/own_pipeline.md gives the method."""

from dataclasses import dataclass, replace

from delemera.diagnosis.comparisons import paired_gains
from delemera.diagnosis.records import TrialOutcome, VariantTrials
from delemera.scoring.intervals import Difference, holm, paired_difference


@dataclass(frozen=True)
class StepCost:
    """`cost` is the skill gained by leaving the step out. Its `p` is after Holm's correction.

    `drop` is the skill lost by adding it to the steps before it, and `skill_before` and
    `skill_after` are what the chain has up to there. Each is None if those runs did not finish.
    """

    step: str
    cost: Difference | None
    drop: Difference | None
    skill_before: float | None
    skill_after: float | None
    blamed: bool = False


class _Chains:
    def __init__(self, trials: VariantTrials, confidence: float) -> None:
        self._runs = {chain.kept: chain.runs for chain in trials.chains}
        self._pixels, self._confidence = "dry" if trials.fitted.mask_water else "all", confidence

    def gain(self, better: tuple[int, ...], worse: tuple[int, ...]) -> Difference | None:
        found = paired_gains(self._runs[better], self._runs[worse], self._pixels)
        return paired_difference(*found, self._confidence) if found else None

    def skill(self, kept: tuple[int, ...]) -> float | None:
        sums = [pair for run in self._finished(kept) for pair in run.errors[self._pixels].values()]
        constant_error = sum(constant for _, constant in sums)
        return 1 - sum(own for own, _ in sums) / constant_error if constant_error else None

    def _finished(self, kept: tuple[int, ...]) -> list[TrialOutcome]:
        return [run for run in self._runs[kept] if run.is_ok]


def _corrected(gains: list[Difference | None]) -> list[Difference | None]:
    adjusted = iter(holm([gain.p for gain in gains if gain]))
    return [replace(gain, p=next(adjusted)) if gain else None for gain in gains]


def step_costs(trials: VariantTrials, margin: float, confidence: float) -> list[StepCost]:
    if not trials.chains:
        return []
    chains, whole = _Chains(trials, confidence), tuple(range(len(trials.fitted.steps)))

    def is_clear(gain: Difference | None) -> bool:
        # Only harm is blamed, so the test has one side.
        return gain is not None and gain.effect >= margin / 2 and gain.p / 2 < 1 - confidence

    costs = _corrected([chains.gain(whole[:at] + whole[at + 1 :], whole) for at in whole])
    drops = _corrected([chains.gain(whole[:at], whole[: at + 1]) for at in whole])
    costly = {at: cost.effect for at, cost in enumerate(costs) if cost and is_clear(cost)}
    # A harmless step can make a later one worse. The harmful one also shows where it enters.
    blamed = [at for at in costly if is_clear(drops[at])]
    if costly and not blamed:
        blamed = [max(costly, key=lambda at: costly[at])]
    if not costly:
        # Where two steps do the same damage, neither absence helps.
        blamed = [
            at for at in whole if is_clear(drops[at]) and is_clear(chains.gain(whole[:at], whole))
        ]
    return [
        StepCost(
            step.code.use,
            costs[at],
            drops[at],
            chains.skill(whole[:at]),
            chains.skill(whole[: at + 1]),
            at in blamed,
        )
        for at, step in enumerate(trials.fitted.steps)
    ]
