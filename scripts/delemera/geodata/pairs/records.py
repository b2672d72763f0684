"""What became of each pair: pairs/records.json. The Snakefile reads this, so it stays light."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from delemera.config.variants import Variant
from delemera.core.job import RuleJob
from delemera.core.layout import Layout
from delemera.core.records import load
from delemera.core.text import name_some
from delemera.inputs.sources import PAIRS_SITE

Corner = tuple[float, float]
ASSUMED_PIXEL_METRES = 1.0


@dataclass(frozen=True, kw_only=True)
class PairRecord:
    """A pair `on_ground` is a scene like any other. The rest are loose: each lies in one split.

    `corners` are a georeferenced loose pair's top left, top right and bottom left, in degrees.
    `layers` names its inputs. `levels` has a high quantile of each, and 0 for one that is blank.
    `split` is its owner's, if the table gives one.
    """

    id: str
    site: str
    dsm: str
    reason: str = ""
    on_ground: bool = False
    shape: tuple[int, int] = (0, 0)
    pixel_size: float | None = None
    corners: tuple[Corner, Corner, Corner] | None = None
    layers: tuple[str, ...] = ()
    levels: dict[str, float] = field(default_factory=dict)
    statistics: dict[str, float] = field(default_factory=dict)
    is_signed: bool = False
    resembles_heights: bool = False
    warnings: tuple[str, ...] = ()
    split: str = ""

    @property
    def is_usable(self) -> bool:
        return not self.reason

    @property
    def chip_site(self) -> str:
        """The site that its chips name."""
        return self.site or PAIRS_SITE

    @property
    def is_loose(self) -> bool:
        """Whether it is usable, and lies whole in one split."""
        return self.is_usable and not self.on_ground


@dataclass(frozen=True)
class PairRecords:
    """The content of pairs/records.json."""

    pairs: list[PairRecord]


def read_pairs(layout: Layout) -> list[PairRecord]:
    """Read the record of every pair."""
    return load(PairRecords, layout.pair_records(), remedy="Run the target `errors`.").pairs


def pairs_read_by(job: RuleJob) -> list[PairRecord]:
    """Read a job's pairs. It has none if the table has none, whatever an earlier run left."""
    return read_pairs(job.layout) if job.reads(job.layout.pairs().root) else []


def unsigned_share(pairs: Sequence[PairRecord]) -> float:
    """Give the share of usable maps with no negative error. A few signed ones lack it by chance."""
    usable = [pair for pair in pairs if pair.is_usable]
    return sum(not pair.is_signed for pair in usable) / max(len(usable), 1)


def sign_warnings(pairs: Sequence[PairRecord], variants: Iterable[Variant]) -> list[str]:
    """Warn if a variant learns the gradient of error maps that have no sign."""
    gradients = [variant.name for variant in variants if variant.target == "gradient"]
    if not gradients or unsigned_share(pairs) <= 0.5:
        return []
    return [
        f"The error maps have no sign, so the target of {name_some(gradients)} is the gradient "
        "of the error's size, which is too small wherever the sign changes. Give signed maps."
    ]


def pair_warnings(pairs: Sequence[PairRecord], variants: Iterable[Variant]) -> list[str]:
    """Give each warning once, after the pairs that drew it."""
    drawn_by = defaultdict(list)
    for pair in pairs:
        for warning in pair.warnings:
            drawn_by[warning].append(pair.id)
    warnings = [f"{name_some(names, 3)}: {warning}" for warning, names in drawn_by.items()]
    return warnings + sign_warnings(pairs, variants)
