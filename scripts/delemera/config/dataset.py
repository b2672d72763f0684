"""Settings for chips and their splits."""

import math
from dataclasses import dataclass

from delemera.config.section import Section, setting, subsection


@dataclass(frozen=True)
class SplitShares(Section):
    train: float = setting(0.6, "The share of blocks that train", gt=0)
    validation: float = setting(0.2, "The share that the search selects on", gt=0)
    test: float = setting(0.2, "The share that only a frozen champion sees", gt=0)

    def __post_init__(self) -> None:
        if not math.isclose(total := self.train + self.validation + self.test, 1, abs_tol=1e-6):
            raise ValueError(f"the shares add up to {total:g}; make them add up to 1")


@dataclass(frozen=True)
class ChipSettings(Section):
    size: int = setting(256, "A chip's side in pixels", ge=8, le=2048)
    min_valid: float = setting(
        0.5, "The least share of a chip with a known error. 1 is the paper's rule", ge=0, le=1
    )
    block_size: float | None = setting(
        None,
        "The side, in metres, of the blocks of ground that make up the splits",
        shown="one chip",
        ge=1,
    )
    split: SplitShares = subsection(SplitShares)
