"""Settings for chips and their splits."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from delemera.config.section import Section, setting, subsection


@dataclass(frozen=True)
class SplitShares(Section):
    train: float = setting(0.6, "The share of blocks that train", gt=0)
    validation: float = setting(0.2, "The share that the search selects on", gt=0)
    test: float = setting(0.2, "The share that only a frozen champion sees", gt=0)

    def __post_init__(self) -> None:
        total = self.train + self.validation + self.test
        if not math.isclose(total, 1, abs_tol=1e-6):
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
    buffer: float = setting(
        0.0,
        "Nothing [within this many metres of a test block](../docs/new_sites.md#a-buffer) trains",
        ge=0,
        le=1000,
    )
    split: SplitShares = subsection(SplitShares)


@dataclass(frozen=True)
class HoldOut(Section):
    # A scene may be named by a number.
    __pydantic_config__: ClassVar = Section.__pydantic_config__ | {"coerce_numbers_to_str": True}

    sites: tuple[str, ...] = setting(
        (),
        "These sites [are the test split](../docs/new_sites.md#holding-out), and never train or "
        "validate",
    )
    scenes: tuple[str, ...] = setting((), "The same for these scenes, by `id`")

    def __bool__(self) -> bool:
        return bool(self.sites or self.scenes)

    def names(self, scene: str, site: str) -> bool:
        """Tell whether a scene, or its site, is held out."""
        return scene in self.scenes or site in self.sites


@dataclass(frozen=True)
class CrossValidation(Section):
    by: Literal["site", "scene", "block"] | None = setting(
        None,
        "What each fold of the target [`cross_validate`](../docs/new_sites.md#cross-validation) "
        "tests on: `site`, `scene` or `block`",
        shown="`site` if there are several, else `block`",
    )
    folds: int | None = setting(
        None,
        "How many folds they are dealt into",
        shown="one for each site or scene, and 5 of blocks",
        ge=2,
        le=10_000,
    )
    search: bool = setting(
        True,
        "Search afresh in each fold. `false`, like quick mode, trains one small fixed network "
        "for as long as a champion",
    )
