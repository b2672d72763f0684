"""The one loop over chips that every score is made in, and the scores of test ground."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from delemera.scoring.scores import CONSTANT, NETWORK, ErrorTable, Predictions, Scores, TestScores
from delemera.targets.kinds import Target

if TYPE_CHECKING:  # Drivers merge these scores, and import neither torch nor zarr.
    import torch

    from delemera.dataset.store import ChipStore
    from delemera.model.predictor import Predictor

_SIZE_EDGES = (1, 5, 20)
_SIZES = ("under 1", "1 to 5", "5 to 20", "over 20")


class DivergedError(ArithmeticError):
    """The loss or the predictions stopped being numbers."""


@dataclass(frozen=True)
class Batch:
    """`inputs` is (chip, channel, y, x), and the other arrays (chip, y, x).

    A target is NaN where it is unknown, or where another chip counts the pixel.
    """

    indices: list[int]
    inputs: np.ndarray
    targets: np.ndarray
    heights: np.ndarray


class ChipSource(Protocol):
    store: ChipStore

    def batches(self, indices: np.ndarray, device: torch.device | None) -> Iterator[Batch]:
        """Yield these chips whole and in order, for a network on that device."""


@dataclass(frozen=True)
class ScoredChip:
    """`index` is its place in the store. `predictions` has the network's, if there is one.

    `layers` is all that was read out of the network, as (layer, y, x). The first is its prediction.
    """

    index: int
    block: str
    scene: str
    site: str
    heights: np.ndarray
    targets: np.ndarray
    predictions: dict[str, np.ndarray]
    layers: np.ndarray | None = None

    @property
    def known(self) -> np.ndarray:
        return np.asarray(np.isfinite(self.targets))


def scored_chips(
    source: ChipSource,
    indices: np.ndarray,
    predictor: Predictor | None,
    read_out: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Iterator[ScoredChip]:
    """Yield each chip with its predictions. `read_out` gives more layers from a batch's inputs."""
    store = source.store
    for batch in source.batches(indices, predictor.device if predictor else None):
        layers = None
        if predictor:
            layers = read_out(batch.inputs) if read_out else predictor(batch.inputs)[:, None]
            if not np.isfinite(layers).all():
                raise DivergedError("the predictions on held-out ground are not finite")
        for place, index in enumerate(batch.indices):
            yield ScoredChip(
                index,
                str(store.blocks[index]),
                str(store.scenes[index]),
                str(store.sites[index]),
                batch.heights[place],
                batch.targets[place],
                {} if layers is None else {NETWORK: layers[place, 0]},
                None if layers is None else layers[place],
            )


@dataclass(frozen=True)
class PredictorScores:
    """One predictor on test ground. `blocks` has its summed error in each.

    `moderate_skill` leaves out the pixels whose error is over 20 m.
    """

    scores: TestScores
    blocks: dict[str, float]
    curves: dict[str, list[float]] = field(default_factory=dict)
    moderate_skill: float | None = None


@dataclass(frozen=True)
class GroupScores:
    skill: float
    mae: float
    pixels: int


@dataclass(frozen=True)
class Breakdown:
    """The champion on parts of the test ground. Sizes are of the true error, in metres."""

    by_scene: dict[str, GroupScores]
    by_site: dict[str, GroupScores]
    by_size: dict[str, GroupScores]


def _group_scores(table: ErrorTable) -> dict[str, GroupScores]:
    return {
        name: GroupScores(part.skill(), part.total(NETWORK).mae, part.total(NETWORK).pixels)
        for name, part in table.grouped(str).items()
    }


class GroundScores:
    """Some predictors' scores by block, by scene, by site and by the size of the true error."""

    def __init__(self, target: Target) -> None:
        self.by_block = Scores(target, ranks=True)
        self._by_scene = Scores(target)
        self._by_site = Scores(target)
        self._by_size = Scores(target)

    def add(self, chip: ScoredChip, error: np.ndarray, predictions: Predictions) -> None:
        """Score a chip, whose DSM has this `error` in metres. The constant must be a predictor."""
        self.by_block.add(chip.block, chip.targets, predictions)
        size_of = np.searchsorted(_SIZE_EDGES, np.abs(error))
        for number, size in enumerate(_SIZES):
            self._by_size.add(size, np.where(size_of == number, chip.targets, np.nan), predictions)
        if NETWORK in predictions:
            pair = {name: predictions[name] for name in (NETWORK, CONSTANT)}
            self._by_scene.add(chip.scene, chip.targets, pair)
            self._by_site.add(chip.site, chip.targets, pair)

    def merge(self, other: Self) -> None:
        """Add the scores of other chips."""
        self.by_block.merge(other.by_block)
        self._by_scene.merge(other._by_scene)
        self._by_site.merge(other._by_site)
        self._by_size.merge(other._by_size)

    def tested(self, curve_stride: int = 20) -> dict[str, PredictorScores]:
        """Give each predictor's scores, its errors by block and its thinned curves."""
        groups = self._by_size.grouped(lambda size: "blunder" if size == _SIZES[-1] else "moderate")
        moderate = groups.get("moderate", ErrorTable())
        tested = {}
        for predictor in self.by_block.predictors:
            curves = self.by_block.curves(predictor).items()
            tested[predictor] = PredictorScores(
                self.by_block.record(predictor),
                self.by_block.errors(predictor),
                {name: values[::curve_stride].round(5).tolist() for name, values in curves},
                moderate.skill(predictor),
            )
        return tested

    def breakdown(self) -> Breakdown:
        """Give the network's scores by scene, by site and by the size of the true error."""
        sizes = _group_scores(self._by_size)
        in_order = {size: sizes[size] for size in _SIZES if size in sizes}
        return Breakdown(_group_scores(self._by_scene), _group_scores(self._by_site), in_order)
