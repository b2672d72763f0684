"""results/fix/summary.json. It lies here so that the report can read it."""

from dataclasses import dataclass, field

from delemera.audit.findings import Patch

# Why such a finding is left.
MINOR = "it is minor"


@dataclass(frozen=True)
class Applied:
    """`change` is the patch in words, and `summary` the finding's."""

    kind: str
    scenes: tuple[str, ...]
    change: str
    summary: str
    patch: Patch
    round: int
    variant: str | None = None


@dataclass(frozen=True)
class Left:
    """A finding that the mended project still has, and `why` no patch took it away."""

    kind: str
    scenes: tuple[str, ...]
    summary: str
    remedy: str
    why: str
    variant: str | None = None


@dataclass(frozen=True)
class SceneChange:
    """A scene's mean absolute error in metres, or None where it has no error map."""

    id: str
    mae_before: float | None
    mae_after: float | None
    trains_before: bool
    trains_after: bool


@dataclass(frozen=True)
class Gain:
    """One variant's skill against the mended labels, when trained on the old and the mended data.

    Where the two cannot be compared, `note` says why.
    """

    before: float | None = None
    after: float | None = None
    gain: float | None = None
    interval: tuple[float, float] | None = None
    runs: int = 0
    test_blocks: int = 0
    note: str = ""


@dataclass(frozen=True)
class FixSummary:
    """The scores are those of `variant`. `error_maps` is a digest of the scenes before the mending.

    `answer` is the mended project's, and is empty if it was not diagnosed.
    """

    applied: list[Applied]
    left: list[Left]
    variant: str
    before: float | None
    after: float | None
    gain: float | None
    interval: tuple[float, float] | None
    confidence: float
    variants: dict[str, Gain]
    scenes: list[SceneChange]
    error_maps: str
    answer: list[str] = field(default_factory=list)


def describe_gain(variant: str, gain: Gain) -> str:
    """Say in a sentence what the mending gained in one variant."""
    if gain.before is None or gain.after is None or gain.interval is None:
        return f"Variant {variant} was not compared: {gain.note}."
    low, high = gain.interval
    outcome = "a gain" if low > 0 else "a loss" if high < 0 else "no clear change"
    return (
        f"Against the mended labels, variant {variant} scores {gain.before:.3f} when trained as "
        f"before and {gain.after:.3f} when trained as mended: {gain.gain:+.3f} ({low:+.3f} to "
        f"{high:+.3f}), which is {outcome}."
    )
