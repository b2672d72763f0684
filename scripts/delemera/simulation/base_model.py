"""Trains the base model on generated ground, and saves it in the package with no calibration.

python -m delemera.simulation.base_model FOLDER

FOLDER keeps the rendered sites, so that a second run need not match them again.
"""

import argparse
from collections import deque
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from delemera.config.search import Budget
from delemera.config.variants import OTHERS
from delemera.core.files import atomic
from delemera.core.job import keep_freed_memory
from delemera.dataset.bands import HEIGHTS, Moments
from delemera.dataset.fitted import Baselines, FittedVariant, HeightLookup
from delemera.dataset.stack_summary import StackSummary
from delemera.dataset.trained_blocks import TrainedBlocks
from delemera.geodata.lidar.parallel import map_in_processes
from delemera.locations import BASE, BASE_MODEL
from delemera.model.folder import Description, save_model
from delemera.simulation import stacks
from delemera.simulation.rendered import rendered_site
from delemera.simulation.stacks import Site, Stack
from delemera.targets.estimate import STACK_CHANNELS
from delemera.training.data import TrainingData
from delemera.training.ranks import Ranks
from delemera.training.stepper import Stepper
from delemera.training.tasks import DataFiles, Training

_GENOME = {
    **{"levels": 3, "filters": 16, "convolutions": 2, "first_kernel": 1},
    **{"optimizer": "adamw", "learning_rate": 6e-3, "schedule": "one_cycle", "momentum": 0.9},
    **{"weight_decay": 0.03, "batch_size": 4, "loss": "l1_log"},
}
_BUDGET = Budget(crop=64, frozen_share=0.2)
# It reads a stack's summary alone, which needs nothing fitted.
_VARIANT = FittedVariant(
    name=BASE,
    normalize="local",
    mask_water=False,
    derived_inputs=True,
    target="surface",
    threshold=1.0,
    channels=list(STACK_CHANNELS),
    window=_BUDGET.crop,
    pixel_size_range=(min(stacks.PIXELS), max(stacks.PIXELS)),
    centred_scale=1.0,
    moments={HEIGHTS: Moments(0, 1)},
    baselines=Baselines(1.0, HeightLookup(1.0, [], [])),
    largest_target=1000.0,
    water_pixels=0,
    chips_digest="",
    roughness=None,
    inputs=[HEIGHTS],
    context={OTHERS: ""},
    local_scale=1.0,
)
_RENDERED_SHARE = 0.38
# Real matching teaches what a lone DSM's blunders look like. Laid errors teach that badly.
_LONE_SHARES = {"rendered": 0.55, "laid": 0.08}
_EXCELLENT_SHARE = 0.15
_DEPTHS = (2, 3, 4, 6, 8, 12, 16, 16)
_CROPS_OF_A_LAID_STACK = 14


class GeneratedData(TrainingData):
    """Crops of rendered stacks, and of stacks whose errors are laid afresh as training goes."""

    size = _BUDGET.crop

    def __init__(self, rendered: list[Stack], sites: list[Site], rng: np.random.Generator) -> None:
        super().__init__(_VARIANT, Path())
        self._rendered = rendered + [stacks.lone_fusion(stack, rng) for stack in rendered[::2]]
        self._sites = sites
        self._laid = deque((self._lay(rng) for _ in sites), maxlen=500)

    def _lay(self, rng: np.random.Generator) -> Stack:
        return stacks.laid_stack(self._sites[rng.integers(len(self._sites))], rng)

    def _crop(self, side: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        kind = "rendered" if rng.random() < _RENDERED_SHARE else "laid"
        if kind == "laid" and rng.random() * _CROPS_OF_A_LAID_STACK < 1:
            self._laid.append(self._lay(rng))
        pool = self._rendered if kind == "rendered" else self._laid
        depth = 1 if rng.random() < _LONE_SHARES[kind] else rng.choice(_DEPTHS)
        crop = pool[rng.integers(len(pool))].crop(side, depth, rng)
        if kind == "rendered":
            # The DSMs cannot be matched again, so the survey is made older instead.
            crop = Stack(-stacks.grown(-crop.truth, crop.truth, rng), crop.heights)
            if len(crop.heights) > 1 and rng.random() < _EXCELLENT_SHARE:
                crop = stacks.with_excellent(crop, rng).crop(side, depth, rng)
        own = crop.heights[0]
        return StackSummary.of(crop.heights).with_own(own), own - crop.truth

    def crops(
        self, count: int, side: int, rng: np.random.Generator, share: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        inputs, errors = zip(*(self._crop(side, rng) for _ in range(count)), strict=True)
        return np.stack(inputs)[share], np.stack(errors)[share]


def _kept_site(folder: Path, number: int) -> Stack:
    path = folder / f"{number}.npy"
    if not path.exists():
        truth, heights = rendered_site(0, number)
        with atomic(path) as partial_path, partial_path.open("wb") as file:
            np.save(file, np.concatenate([truth[None], heights]))
    layers = np.load(path)
    return Stack(layers[0], layers[1:])


def train_base(folder: Path, output: Path, sites: int, steps: int) -> None:
    """Generate `sites` sites of each sort, and save the model in `output`."""
    # One thread gives the same weights on any number of cores, and is as fast on small crops.
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    keep_freed_memory()
    rendered = list(map_in_processes(partial(_kept_site, folder), range(sites)))
    true_sites = list(map_in_processes(partial(Site.make, 0), range(sites)))
    data = GeneratedData(rendered, true_sites, np.random.default_rng(1))
    stepper = Stepper(Training(DataFiles("", ""), _GENOME, _BUDGET, seed=0), data, Ranks(), None)
    for step in stepper.steps(range(steps), steps):
        if step and step % 1000 == 0:
            print(f"step {step} of {steps}: loss {stepper.take_loss() / 1000:.3f}", flush=True)
    description = Description(_GENOME, _VARIANT, trained_blocks=TrainedBlocks(1, []), is_base=True)
    save_model(output, description, stepper.network, Path())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, default=BASE_MODEL)
    parser.add_argument("--sites", type=int, default=130)
    parser.add_argument("--steps", type=int, default=24_000)
    train_base(**vars(parser.parse_args()))
