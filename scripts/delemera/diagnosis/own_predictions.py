"""The answer for the user's own model, from its finished predictions on test ground."""

from dataclasses import dataclass, field
from typing import Literal

from delemera.config.search import FEWEST_TEST_BLOCKS
from delemera.core.text import two_places, with_interval
from delemera.dataset.given_predictions import PredictionCheck
from delemera.diagnosis.evidence import Suspect
from delemera.diagnosis.judge import VariantVerdict
from delemera.diagnosis.records import CHAMPION, OwnPredictions
from delemera.scoring.chips import Breakdown
from delemera.scoring.intervals import Interval
from delemera.scoring.scores import NETWORK, ErrorTable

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
    table = ErrorTable.of({name: scores.blocks for name, scores in own.tested.items()})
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
