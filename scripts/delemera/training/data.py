"""A variant's chips as batches: random crops for training, whole chips for scoring."""

import shutil
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from delemera.core.errors import DelemeraError
from delemera.dataset.bands import LabelledChip
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.others import OTHERS_CHANNELS
from delemera.dataset.preprocessing import Preprocessing
from delemera.dataset.store import ChipStore
from delemera.dataset.trained_blocks import StartGround
from delemera.model.predictor import Predictor
from delemera.network.base import Network
from delemera.network.families import builder_of
from delemera.network.genes import Genome
from delemera.scoring.chips import Batch
from delemera.stack.companions import ENOUGH
from delemera.training.augmentation import SurfaceAugmentation
from delemera.training.own_training import OwnTraining

_SPARE_BYTES = 2**31
_MOST_USES = 4


@dataclass(frozen=True)
class Example:
    """A preprocessed chip. `layers` is the inputs and then the target, so one crop cuts both.

    In a chip that trains, `fewer_others` is what may take the place of the `others` channels, and
    `stack` is what a `surface` model's are derived from.
    """

    layers: np.ndarray
    heights: np.ndarray
    counted: np.ndarray
    fewer_others: np.ndarray
    stack: np.ndarray

    def crop(self, top: int, left: int, side: int, subset: int) -> np.ndarray:
        """Cut a square of the layers. A `subset` past `fewer_others` keeps every companion."""
        place = np.s_[:, top : top + side, left : left + side]
        crop = self.layers[place]
        if subset < len(self.fewer_others):
            crop = crop.copy()
            fewer = self.fewer_others[subset][place]
            crop[-1 - len(fewer) : -1] = fewer
        return crop


class StagedExamples:
    """A cache of examples on a node's disk, a file for each, which its processes share.

    A chip that is not here, or does not fit, is decoded again.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, index: int) -> Example | None:
        """Read an example, or give None if its file is missing or damaged."""
        with (
            suppress(OSError, ValueError, EOFError),
            (self._folder / str(index)).open("rb") as file,
        ):
            return Example(*(np.load(file) for _ in fields(Example)))
        return None

    def write(self, examples: dict[int, Example]) -> None:
        """Write examples by index, unless the disk is nearly full."""
        partial = self._folder / f".{threading.get_native_id()}.partial"
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            if shutil.disk_usage(self._folder).free < _SPARE_BYTES:
                return
            for index, example in examples.items():
                with partial.open("wb") as file:
                    for part in fields(Example):
                        np.save(file, getattr(example, part.name))
                partial.replace(self._folder / str(index))


class ChipSampler:
    """A slowly changing sample of the chips, so that each one decoded yields many crops.

    Chips come in by whole chunks, as they are decoded, and every chip is equally likely. One leaves
    once the crops drawn add up to about its area, or to a few times that for a small chip.
    """

    def __init__(
        self, chips: np.ndarray, size: int, rng: np.random.Generator, chunk: int = 1
    ) -> None:
        self._chunks = np.split(chips, 1 + np.flatnonzero(np.diff(chips // chunk)))
        self._uses = min(chunk, _MOST_USES)
        self.rng = rng
        self._coming = deque[int]()
        self._replaced = 0
        self._due = 0.0
        self._held = np.array([self._next_chip() for _ in range(size)])

    def _next_chip(self) -> int:
        if not self._coming:
            order = self.rng.permutation(len(self._chunks))
            self._coming.extend(np.concatenate([self._chunks[at] for at in order]).tolist())
        return self._coming.popleft()

    def next_chips(self, chips_used: float) -> np.ndarray:
        """Give the chips for a batch whose crops have the area of `chips_used` chips."""
        self._due += min(chips_used / self._uses, len(self._held))
        while self._replaced < self._due:
            self._held[self._replaced % len(self._held)] = self._next_chip()
            self._replaced += 1
        return self._held


T = TypeVar("T")
_AHEAD = 3


def prefetched(items: Iterator[T], device: torch.device) -> Generator[T, None, None]:
    """Yield the items in order, read ahead in a thread. A CPU has no idle core for that."""
    if device.type == "cpu":
        yield from items
        return
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, items, None) for _ in range(_AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, items, None))
            yield item


def ready_to_send(values: np.ndarray, device: torch.device) -> Tensor:
    """Make a tensor, pinned if it is for a GPU, which then copies it while the trainer runs."""
    tensor = torch.from_numpy(values)
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):
        return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)


_CACHE_BYTES = 2**30
_SCORING_PIXELS = 2**16
# A GPU is waited for after each batch, so it gets this many times more.
_GPU_SCORING_FACTOR = 8
_KEPT_RAW_PIXELS = 2**22
# The share of crops with a few companions, with some, with none, and with all.
_OTHERS_SHARES = (0.25, 0.2, 0.15, 0.4)


@dataclass(frozen=True)
class DataSource:
    """Where a variant's chips and its user's code lie."""

    store: Path
    fitted: FittedVariant
    code_folder: Path


class TrainingData(ABC):
    """What a training's steps need: a variant, its networks, and crops of up to `size`."""

    size: int

    def __init__(self, fitted: FittedVariant, code_folder: Path) -> None:
        self.fitted = fitted
        self.code_folder = code_folder
        self._build = builder_of(fitted.network, code_folder)
        self.own_training = OwnTraining(fitted.loss, fitted.augment, code_folder)

    def new_network(self, genome: Genome) -> Network:
        """Build an untrained network for this variant's channels and target."""
        channels = len(self.fitted.network_channels)
        return self._build(genome, channels, self.fitted.prediction_target.outputs)

    def predictor(self, network: Network) -> Predictor:
        """Join a network to this variant's read-out."""
        return Predictor(network, self.fitted)

    @abstractmethod
    def crops(
        self, count: int, side: int, rng: np.random.Generator, share: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the inputs and targets of random training crops.

        All `count` are drawn and only `share` of them read, so ranks divide one batch. A training
        that resumes draws its earlier batches again with an empty share.
        """


def _example_bytes(fitted: FittedVariant, size: int) -> int:
    """The memory that one training chip's `Example` takes."""
    # The inputs, the target and the heights are float32, and `counted` is a byte.
    per_pixel = 4 * (len(fitted.channels) + 2) + 1
    if fitted.reads_stack:
        per_pixel += 4 * (1 + ENOUGH * fitted.reads_others)
    elif fitted.reads_others:
        varied = len(fitted.channels) - fitted.channels.index(OTHERS_CHANNELS[0])
        per_pixel += 2 * varied * (len(_OTHERS_SHARES) - 1)
    return per_pixel * size**2


class VariantData(TrainingData):
    """A variant's chips, preprocessed. The most recently used are cached in memory.

    If the training chips outnumber that cache, crops come from a `ChipSampler`'s share of them.
    """

    def __init__(self, source: DataSource) -> None:
        super().__init__(source.fitted, source.code_folder)
        self.source = source
        fitted = source.fitted
        self.store = ChipStore(source.store, fitted.split, fitted.context)
        if (self.store.digest, self.store.context_digests) != (fitted.chips_digest, fitted.context):
            raise DelemeraError(
                f"{source.store} has changed since variant `{fitted.name}` was fitted. Run the "
                "`normalize` target again."
            )
        self.start_ground = StartGround.of(fitted, source.code_folder)
        if self.start_ground:
            self.store.splits = self.start_ground.unseen_splits(self.store, fitted.name)
        self.size = self.store.size
        self.chips_per_batch = max(1, _SCORING_PIXELS // self.size**2)
        self.preprocessing = Preprocessing(fitted, source.code_folder)
        self.augmentation = SurfaceAugmentation(self.preprocessing) if fitted.reads_stack else None
        self._target = fitted.prediction_target
        self._varies_others = fitted.reads_others and not fitted.reads_stack
        self._training = self.store.indices("train")
        self._sampler: ChipSampler | None = None

        self._raw_chips: dict[int, LabelledChip] = {}
        self._last_chunk: dict[int, LabelledChip] = {}
        self._in_memory = OrderedDict[int, Example]()
        self._on_disk: StagedExamples | None = None
        fitting = _CACHE_BYTES // _example_bytes(fitted, self.size)
        self._capacity = max(2 * self.store.chunk, fitting)

    def stage_in(self, folder: Path) -> None:
        """Cache examples in that folder too, if memory cannot hold them all."""
        if len(self.store.splits) > self._capacity:
            self._on_disk = StagedExamples(folder)

    def chip(self, index: int) -> LabelledChip:
        """Read a chip as it is stored. The first few are kept, since every run reads the same."""
        if index in self._raw_chips:
            return self._raw_chips[index]
        if index not in self._last_chunk:
            self._last_chunk = self.store.read_chunk(index)
        if len(self._raw_chips) * self.size**2 < _KEPT_RAW_PIXELS:
            # A copy, or it would hold its whole chunk.
            self._raw_chips[index] = deepcopy(self._last_chunk[index])
        return self._last_chunk[index]

    def layers(self, index: int, chip: LabelledChip) -> np.ndarray:
        """Stack a chip's inputs and then its target. The verdict's controls put their own here."""
        inputs = self.preprocessing.inputs(chip)
        target = self.preprocessing.labels(chip)
        return np.concatenate([inputs, target[None]])

    def _preprocess(self, index: int, chip: LabelledChip) -> Example:
        fewer = stack = np.empty(0)
        trains = self.store.splits[index] == "train"
        if trains and self._varies_others:
            fewer = self.preprocessing.with_fewer_others(chip)
        if trains and self.fitted.reads_stack:
            stack = self.preprocessing.stack(chip)
        layers = self.layers(index, chip)
        # Copies, or it would hold its whole chunk.
        return Example(layers, chip.heights.copy(), chip.counted.copy(), fewer, stack)

    def _load(self, index: int) -> dict[int, Example]:
        """Read an example from disk, or else make it and its neighbours from their chunk."""
        if self._on_disk and (example := self._on_disk.read(index)):
            return {index: example}
        examples = {
            neighbour: self._preprocess(neighbour, chip)
            for neighbour, chip in self.store.read_chunk(index).items()
            if self._on_disk or self.store.splits[neighbour] == self.store.splits[index]
        }
        if self._on_disk:
            self._on_disk.write(examples)
        return examples

    def _example(self, index: int) -> Example:
        if index not in self._in_memory:
            self._in_memory.update(self._load(index))
        self._in_memory.move_to_end(index)
        while len(self._in_memory) > self._capacity:
            self._in_memory.popitem(last=False)
        return self._in_memory[index]

    def _examples(self, indices: list[int]) -> list[Example]:
        """Get examples, and load their chunks in parallel, unless a user's step would run."""
        threads = 1 if self.fitted.steps else torch.get_num_threads()
        missing = [index for index in indices if index not in self._in_memory]
        one_per_chunk = list({index // self.store.chunk: index for index in missing}.values())
        if threads > 1 and len(one_per_chunk) > 1:
            with ThreadPoolExecutor(threads) as readers:
                for examples in readers.map(self._load, one_per_chunk[: 2 * threads]):
                    self._in_memory.update(examples)
        return [self._example(index) for index in indices]

    def _chips_for(self, chips_used: float, rng: np.random.Generator) -> np.ndarray:
        if len(self._training) <= self._capacity:
            return self._training
        # Each training has its own generator, and must not depend on the one before it.
        if self._sampler is None or self._sampler.rng is not rng:
            self._sampler = ChipSampler(self._training, self._capacity // 2, rng, self.store.chunk)
        return self._sampler.next_chips(chips_used)

    def _draw_variations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """For each crop, a seed for its augmentation, or else its subset of the companions."""
        if self.augmentation:
            return rng.integers(2**31, size=count)
        if self._varies_others:
            return rng.choice(len(_OTHERS_SHARES), count, p=_OTHERS_SHARES)
        return np.zeros(count, int)

    def crops(
        self, count: int, side: int, rng: np.random.Generator, share: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the inputs and targets of training crops, each flipped and turned at random."""
        room = self.size - side + 1
        chips = self._chips_for(count * (side / self.size) ** 2, rng)
        draws = rng.integers([len(chips), room, room, 2, 2, 2], size=(count, 6))
        draws = np.column_stack([draws, self._draw_variations(count, rng)])[share]
        examples = self._examples(chips[draws[:, 0]].tolist())
        crops = []
        for example, draw in zip(examples, draws.tolist(), strict=True):
            _, top, left, flips_y, flips_x, swaps, variation = draw
            place = top, left, side, variation
            if self.augmentation:
                crop = self.augmentation.crop(example.layers, example.stack, *place)
            else:
                crop = example.crop(*place)
            crop = crop[:, :: -1 if flips_y else 1, :: -1 if flips_x else 1]
            crops.append(crop.swapaxes(1, 2) if swaps else crop)
        stacked = np.stack(crops) if crops else np.empty((0, 1, side, side), np.float32)
        return stacked[:, :-1], stacked[:, -1]

    def _batches(self, indices: np.ndarray, count: int) -> Iterator[Batch]:
        for start in range(0, len(indices), count):
            chosen = indices[start : start + count].tolist()
            examples = self._examples(chosen)
            labels = np.stack([np.where(e.counted, e.layers[-1], np.nan) for e in examples])
            yield Batch(
                chosen,
                np.stack([example.layers[:-1] for example in examples]),
                self._target.values_of(labels),
                np.stack([example.heights for example in examples]),
            )

    def batches(self, indices: np.ndarray, device: torch.device | None) -> Iterator[Batch]:
        """Yield whole chips, in batches of a size that suits the device."""
        device = device or torch.device("cpu")
        count = self.chips_per_batch * (1 if device.type == "cpu" else _GPU_SCORING_FACTOR)
        return prefetched(self._batches(indices, count), device)
