"""A variant with all that was fitted on training ground: normalized/{variant}.json.

It holds numbers, not chips, so that a variant costs no disk. A model carries a copy.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from delemera.config.variants import OTHERS, ClaheSettings
from delemera.core.user_code import Code
from delemera.dataset.bands import HEIGHTS, ORTHOS, LabelledChip, Moments, in_order
from delemera.dataset.splits import Split
from delemera.targets.estimate import STACK_CHANNELS
from delemera.targets.kinds import Target, make_target


@dataclass(frozen=True)
class HeightLookup:
    """The best constant for each `step` metres of DSM height."""

    step: float
    bins: list[int]
    values: list[float]


@dataclass(frozen=True)
class Baselines:
    constant: float
    height_lookup: HeightLookup

    def predict(self, heights: np.ndarray) -> dict[str, np.ndarray]:
        """Predict from the DSM's heights in metres, by the constant and by the lookup."""
        constant = np.full(heights.shape, self.constant, np.float32)
        lookup = self.height_lookup
        if not lookup.bins:
            return {"constant": constant, "height_lookup": constant}
        # A height between or beyond the fitted bins takes after the nearest ones.
        bins = np.floor(np.nan_to_num(heights) / lookup.step)
        return {"constant": constant, "height_lookup": np.interp(bins, lookup.bins, lookup.values)}


@dataclass(frozen=True)
class FittedStep:
    """`state` is what a class learned in `fit`: its attributes, as JSON."""

    code: Code
    state: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class FittedVariant:
    """A variant's settings, and the numbers that were fitted for it.

    `moments` describe the bands as they are read, and `stepped` as the user's steps leave them.
    `window` is a chip's side. `code` names the copy of the user's files. A record without a
    `split` uses the store's own. `context` has the digest of each kind that it reads. `start` is
    the place in the copy of the weights that its networks begin from.
    """

    name: str
    normalize: str
    mask_water: bool
    derived_inputs: bool
    target: str
    threshold: float
    clahe: ClaheSettings | None = None
    channels: list[str]
    window: int
    pixel_size_range: tuple[float, float]
    centred_scale: float
    moments: dict[str, Moments]
    baselines: Baselines
    largest_target: float
    water_pixels: int
    chips_digest: str
    roughness: float | None
    inputs: list[str] | None = None
    steps: list[FittedStep] = field(default_factory=list)
    stepped: dict[str, Moments] | None = None
    network: Code | None = None
    code: str | None = None
    split: Split | None = None
    context: dict[str, str] = field(default_factory=dict)
    local_scale: float | None = None
    start: str | None = None
    loss: Code | None = None
    augment: Code | None = None

    @property
    def bands(self) -> list[str]:
        """The bands that it reads."""
        return in_order(self.moments) if self.inputs is None else self.inputs

    @property
    def reads_altitude(self) -> bool:
        """Whether its inputs keep the DSM's altitude. A user's step may still take that away."""
        return HEIGHTS in self.bands and self.normalize in ("global", "none")

    @property
    def reads_others(self) -> bool:
        return OTHERS in self.context

    @property
    def reads_stack(self) -> bool:
        """Whether its last channels are a stack's summary."""
        return self.channels[-1] == STACK_CHANNELS[-1]

    @property
    def reads_stack_alone(self) -> bool:
        """Whether it reads only that summary, so that one run serves every DSM of a stack."""
        return tuple(self.channels) == STACK_CHANNELS

    @property
    def network_channels(self) -> list[str]:
        """The channels that the network sees. Only the read-out gets the rest."""
        return self.channels[: len(self.channels) - self.prediction_target.unseen_channels]

    @property
    def orthos(self) -> list[str]:
        return [side for side in ORTHOS if side in self.bands]

    @property
    def needed_orthos(self) -> list[str]:
        """The orthos that a DSM must have to be predicted."""
        return self.orthos if self.prediction_target.needs_orthos else []

    @property
    def prediction_target(self) -> Target:
        return make_target(self.target, self.threshold, self.channels)

    @property
    def user_code(self) -> list[Code]:
        """The code that a prediction runs. A loss and an augmentation are only for training."""
        return [*(step.code for step in self.steps), *filter(None, [self.network])]


def target_values(chip: LabelledChip, target: Target, mask_water: bool) -> np.ndarray:
    """Give what a chip is scored on, as (y, x), with NaN where it is unknown or masked."""
    error = chip.dry(chip.error) if mask_water else chip.error
    return np.asarray(target.values(error, chip.pixel_size), np.float32)
