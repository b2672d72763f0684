"""scores.json and the rows of scores.csv. docs/prediction.md explains each field."""

from dataclasses import dataclass, field

from delemera.scoring.intervals import Interval


@dataclass(frozen=True, kw_only=True)
class Score:
    """What has no meaning on the pixels, or for the model's target, is None."""

    skill: float | None = None
    interval: Interval | None = None
    mae: float | None = None
    coverage: float | None = None
    iou: float | None = None
    ause: float | None = None
    true_error: float | None = None
    true_share_within_1m: float | None = None
    pixels: int = 0


@dataclass(frozen=True, kw_only=True)
class SceneScore(Score):
    id: str
    site: str
    expected_error: float | None = None
    share_within_1m: float | None = None
    dx: float | None = None
    dy: float | None = None
    dz: float | None = None
    status: str = "ok"
    reason: str = ""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class SiteScore(Score):
    constant: float


@dataclass(frozen=True)
class Recalibration:
    """`coverage` is on blocks of ground that the bound was not fitted to."""

    model: str
    pixels: int
    coverage: float | None


@dataclass(frozen=True, kw_only=True)
class Evaluation(Score):
    """Its own scores pool every scene."""

    variant: str
    target: str
    rank_correlation: float | None
    recalibrated: Recalibration | None
    sites: dict[str, SiteScore]
    scenes: list[SceneScore]
