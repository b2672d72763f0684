"""A chip as the network sees it, the same in training, scoring and prediction."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from delemera.dataset.bands import HEIGHTS, LIFT, ORTHOS, Bands, Chip, LabelledChip
from delemera.dataset.derived import height_channels, pair_channels
from delemera.dataset.fitted import FittedVariant, target_values
from delemera.dataset.others import OTHERS_CHANNELS, SUBSETS, others_channels, stack_of, summary
from delemera.dataset.stack_summary import StackSummary, mixture_candidates
from delemera.dataset.steps import Step, UserStep, localised, normalization_steps
from delemera.targets.estimate import STACK_CHANNELS


def read_bands(chip: Chip, names: Iterable[str], mask_water: bool) -> Bands:
    """Take a chip's bands by name, with water made void if it is masked."""
    return {name: chip.dry(chip.bands[name]) if mask_water else chip.bands[name] for name in names}


def run_steps(steps: Iterable[Step], bands: Bands) -> Bands:
    """Apply the steps in order."""
    for step in steps:
        bands = step(bands)
    return bands


class Preprocessing:
    """Makes a variant's inputs and labels. `code_folder` holds the copy of any user's files."""

    def __init__(self, fitted: FittedVariant, code_folder: Path) -> None:
        self.fitted = fitted
        self._target = fitted.prediction_target
        self.user_steps = [UserStep(step, code_folder) for step in fitted.steps]
        self._normalization = normalization_steps(fitted)

    def is_rated(self, chip: Chip) -> np.ndarray:
        """Mark the pixels that have a height, and no masked water."""
        return np.asarray(np.isfinite(self._heights(chip)))

    def read(self, chip: Chip) -> Bands:
        """Take the variant's bands, with the heights lifted if the chip has a lift."""
        bands = read_bands(chip, self.fitted.bands, self.fitted.mask_water)
        if LIFT in chip.context:
            bands[HEIGHTS] = bands[HEIGHTS] + chip.context[LIFT]
        return bands

    def normalized(self, chip: Chip) -> Bands:
        """Read the bands, run the user's steps, and normalise the result."""
        bands = run_steps(self.user_steps, read := self.read(chip))
        if self.fitted.normalize == "local":
            bands = localised(read, bands, chip.context)
        return run_steps(self._normalization, bands)

    def _heights(self, chip: Chip) -> np.ndarray:
        return read_bands(chip, [HEIGHTS], self.fitted.mask_water)[HEIGHTS]

    def others(self, chip: Chip) -> Bands:
        """Derive the `others` channels, if the variant reads them, from the DSM before any step."""
        if not self.fitted.reads_others:
            return {}
        channels = others_channels(self._heights(chip), chip.context)
        return dict(zip(OTHERS_CHANNELS, channels, strict=True))

    def _from_companions(self, chip: Chip, heights: np.ndarray) -> Bands:
        """Derive the last channels, which are all that depend on the companions."""
        if self.fitted.reads_stack:
            layers = StackSummary.of(stack_of(heights, chip.context)).with_own(heights)
            return dict(zip(STACK_CHANNELS, layers, strict=True))
        if self._target.reads_candidates:
            return self.others(chip) | mixture_candidates(heights, chip.context)
        return self.others(chip)

    def inputs(self, chip: Chip) -> np.ndarray:
        """Make the inputs, as (channel, y, x) float32 in `fitted.channels` order, 0 in voids."""
        if self.fitted.reads_stack_alone:
            return np.stack(list(self._from_companions(chip, chip.heights).values()))
        bands = self.normalized(chip)
        derives = self.fitted.derived_inputs
        made = {"valid": np.isfinite(bands[HEIGHTS]) if HEIGHTS in bands else self.is_rated(chip)}
        if derives and self.fitted.roughness is not None:
            made |= height_channels(bands[HEIGHTS], self.fitted.roughness)
        if derives and all(side in bands for side in ORTHOS):
            made |= pair_channels(*(bands[side] for side in ORTHOS))
        made |= self._from_companions(chip, self._heights(chip))
        if self._target.reads_candidates and HEIGHTS in bands:
            # A tower unlike any in training must not drown the other inputs.
            bands[HEIGHTS] = np.arcsinh(bands[HEIGHTS])
        # A user's band may have the name of a derived channel, so each list keeps its own.
        names = self.fitted.channels
        own = len(bands)
        layers = [bands[name] for name in names[:own]] + [made[name] for name in names[own:]]
        return np.nan_to_num(np.stack(layers, dtype=np.float32), copy=False)

    def stack(self, chip: Chip) -> np.ndarray:
        """Give the heights that a `surface` model's last channels come from, as (DSM, y, x)."""
        return stack_of(self._heights(chip), chip.context)

    def with_fewer_others(self, chip: Chip) -> np.ndarray:
        """Derive the `others` channels of each subset and of none, as (subset, channel, y, x)."""
        heights = self._heights(chip)
        subsets = [others_channels(heights, chip.context, subset) for subset in SUBSETS]
        subsets.append(others_channels(heights, summary(heights, np.empty(0))))
        # There are many of these, and three digits are enough.
        return np.nan_to_num(np.array(subsets, np.float16))

    def without_orthos(self) -> dict[int, float]:
        """Give the value of each ortho channel for a DSM that has no orthos, by channel index."""
        void = np.full((1, 1), np.nan, np.float32)
        values = dict.fromkeys(ORTHOS, 0.0)
        if self.fitted.derived_inputs:
            values |= {name: float(made.item()) for name, made in pair_channels(void, void).items()}
        channels = enumerate(self.fitted.channels)
        return {number: values[name] for number, name in channels if name in values}

    def labels(self, chip: LabelledChip) -> np.ndarray:
        """Give what a network is trained on, as (y, x) float32, with NaN where it is unknown."""
        error = chip.dry(chip.error) if self.fitted.mask_water else chip.error
        return np.asarray(self._target.labels(error, chip.pixel_size), np.float32)

    def target(self, chip: LabelledChip) -> np.ndarray:
        """Give what is scored, as (y, x) float32, with NaN where it is unknown."""
        return target_values(chip, self._target, self.fitted.mask_water)
