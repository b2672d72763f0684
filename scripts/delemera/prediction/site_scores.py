"""One site's scenes, taken through the workflow's own stages, predicted and scored.

docs/prediction.md explains each field of the records.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import rasterio
from pyproj import CRS
from rasterio.windows import Window

from delemera.config.settings import Settings
from delemera.core.errors import InputError
from delemera.core.layout import Layout
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.trained_blocks import TrainedBlocks
from delemera.geodata.align.pose import labelled_ground
from delemera.geodata.crs.ground import convert, pixel_metres, utm_zone
from delemera.geodata.raster.geotiff import grid_of, is_placeholder, open_raster, read_padded
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.raster.warp import warped
from delemera.geodata.records import SceneRecord
from delemera.geodata.truth import grid_site
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.model.calibration import Sample
from delemera.model.folder import Model
from delemera.prediction.rate import expectation_of
from delemera.prediction.true_error import map_true_error
from delemera.scoring.intervals import Interval
from delemera.scoring.pixel_sample import PixelSample
from delemera.scoring.scores import CONSTANT, NETWORK, Predictions, Scores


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


# Blocks this far apart share a number. It is odd, so that even numbers make a chequerboard.
_PERIOD = 45
BLOCKS = _PERIOD**2
_MOST_ACROSS_A_SCENE = 16
_CELL = 4


@dataclass(frozen=True)
class Blocks:
    """Squares of a site's ground, the same for all its DSMs. They are the unit of intervals."""

    zone: CRS
    metres: float

    @classmethod
    def over(cls, grids: Sequence[Grid], chip_side: int) -> Self:
        """As large as a chip, and larger on large scenes."""
        metres = max(
            max(pixel_metres(grid))
            * max(chip_side, math.sqrt(grid.width * grid.height) / _MOST_ACROSS_A_SCENE)
            for grid in grids
        )
        return cls(utm_zone(grids[0].crs, *grids[0].centre), metres)

    def numbers(self, grid: Grid) -> np.ndarray:
        rows, columns = np.mgrid[: grid.height : _CELL, : grid.width : _CELL] + _CELL / 2
        places = convert(grid.crs, self.zone, *apply(grid.transform, columns, rows))
        east, north = (np.array(places) // self.metres).astype(int) % _PERIOD
        numbers: np.ndarray = (east * _PERIOD + north).repeat(_CELL, 0).repeat(_CELL, 1)
        return numbers[: grid.height, : grid.width]


@dataclass(frozen=True)
class Pixels:
    """Those with both a prediction and a target. `layers` are the `Uncalibrated` ones."""

    layers: np.ndarray
    targets: np.ndarray
    errors: np.ndarray
    blocks: np.ndarray

    @property
    def predictions(self) -> np.ndarray:
        return np.asarray(self.layers[0])


@dataclass(frozen=True)
class MappedPair:
    """A scene's rasters. `prediction` is on the DSM's own grid, and the others on `grid`."""

    prediction: Path
    errors: Path
    water: Path
    grid: Grid

    def pixels(self, fitted: FittedVariant, blocks: Blocks) -> Iterator[Pixels]:
        pixel_size = float(np.mean(pixel_metres(self.grid)))
        with (
            open_raster(self.errors) as errors,
            open_raster(self.water) as water,
            open_raster(self.prediction) as prediction,
            ExitStack() as stack,
        ):
            bands = [warped(prediction, self.grid, band=band) for band in prediction.indexes]
            readers = list(map(stack.enter_context, bands))
            for window in self.grid.blocks():
                # A gradient needs each pixel's neighbours.
                wider = Window(
                    window.col_off - 1, window.row_off - 1, window.width + 2, window.height + 2
                )
                error = read_padded(errors, wider)
                if fitted.mask_water and not is_placeholder(water):
                    error[read_padded(water, wider) > 0] = np.nan
                layers = np.stack([read(window) for read in readers])
                target = fitted.prediction_target.values(error, pixel_size)[1:-1, 1:-1]
                known = np.isfinite(layers[0] + target)
                numbers = blocks.numbers(self.grid.part(window))
                yield Pixels(
                    layers[:, known], target[known], error[1:-1, 1:-1][known], numbers[known]
                )


_CONFIDENCE = 0.95
_SAMPLE_PIXELS = 2**21


def skipped(scene: Scene, reason: str) -> SceneScore:
    return SceneScore(id=scene.id, site=scene.site, status="skipped", reason=reason)


def _errors_alone(layout: Layout, scene: Scene, settings: Settings) -> SceneRecord:
    record = map_true_error(layout, scene, settings)
    for spent in (layout.surface, layout.own_pixels, layout.reprojected, layout.aligned):
        spent(scene.id).unlink()
    return record


def _void_trained_ground(errors: Path, record: SceneRecord, trained: TrainedBlocks) -> float:
    """In a scratch error map. Returns the share of its known pixels that went."""
    known = 0
    covered = 0
    with rasterio.open(errors, "r+") as raster:
        grid = Grid.of(raster)
        ground = labelled_ground(record, grid)
        for window in grid.blocks():
            values = raster.read(1, window=window)
            is_trained = trained.covers(ground.part(window)) & np.isfinite(values)
            known += int(np.isfinite(values).sum())
            covered += int(is_trained.sum())
            if is_trained.any():
                raster.write(np.where(is_trained, np.float32(np.nan), values), 1, window=window)
    return covered / max(known, 1)


@dataclass(frozen=True)
class _Ready:
    """A scene that is ready to be scored, or is skipped and has no `pair`."""

    row: SceneScore
    pair: MappedPair | None = None
    badness: float = 0.0


class _PixelScores:
    """The scores of a scene, a site or a table, and what its DSMs' true errors come to."""

    def __init__(self, model: Model) -> None:
        self._bound = model.description.bound
        self._scores = Scores(model.fitted.prediction_target, ranks=True)
        self._totals: Counter[str] = Counter()

    def add(self, pixels: Pixels, constant: float) -> None:
        order = np.argsort(pixels.blocks, kind="stable")
        blocks, starts = np.unique(pixels.blocks[order], return_index=True)
        for block, inside in zip(blocks.tolist(), np.split(order, starts[1:]), strict=False):
            predictions: Predictions = {NETWORK: pixels.predictions[inside], CONSTANT: constant}
            self._scores.add(f"{block:04d}", pixels.targets[inside], predictions)
        sizes = np.abs(pixels.errors)
        totals = {"error": sizes.sum(dtype=np.float64), "within_1m": (sizes <= 1).sum()}
        if self._bound:
            totals["covered"] = (pixels.targets <= self._bound.of_layers(pixels.layers)).sum()
        self._totals.update({name: total.item() for name, total in totals.items()})

    def merge(self, other: Self) -> None:
        self._scores.merge(other._scores)
        self._totals.update(other._totals)

    def score(self) -> Score:
        scores = self._scores.record()
        if not scores.pixels:
            return Score()
        return Score(
            skill=scores.skill,
            interval=self._scores.interval(NETWORK, _CONFIDENCE),
            mae=scores.mae,
            coverage=self._totals["covered"] / scores.pixels if self._bound else None,
            iou=scores.iou,
            ause=scores.ause,
            true_error=self._totals["error"] / scores.pixels,
            true_share_within_1m=self._totals["within_1m"] / scores.pixels,
            pixels=scores.pixels,
        )


# By id: a row's warnings, or why it has no map.
Mapped = dict[str, list[str] | InputError]
# Writes these rows' `Uncalibrated` maps.
MapWriter = Callable[[dict[str, Path]], Mapped]


class Scorer:
    """Scores site after site, and keeps what spans them.

    `orders` pairs each scene's rating with its truth.
    """

    def __init__(self, model: Model, write_maps: MapWriter, settings: Settings) -> None:
        self._model = model
        self._write_maps = write_maps
        self._settings = settings
        self._rng = np.random.default_rng(0)
        self.pooled = _PixelScores(self._model)
        self._sample = PixelSample(most=_SAMPLE_PIXELS)
        self.sites: dict[str, SiteScore] = {}
        self.scenes: list[SceneScore] = []
        self.orders: list[tuple[float, float]] = []

    def sample(self) -> tuple[Sample, np.ndarray]:
        """Some of the scored pixels, and the block of each."""
        targets, errors, blocks, scenes, *layers = self._sample.layers()
        return Sample(np.stack(layers), targets, errors, scenes), blocks

    def _ready(self, layout: Layout, scene: Scene, record: SceneRecord, mapped: Mapped) -> _Ready:
        if record.is_skipped:
            return _Ready(skipped(scene, record.reason))
        if not record.trains:
            cause = f"It could not be aligned, so its true error is unknown: {record.reason}"
            return _Ready(replace(skipped(scene, cause), warnings=record.warnings))
        prediction = layout.prediction("model", scene.id)
        warnings = mapped[scene.id]
        if isinstance(warnings, InputError):
            return _Ready(skipped(scene, str(warnings)))
        expected = expectation_of(self._model, prediction, is_calibrated=False)
        if expected is None:
            return _Ready(skipped(scene, "All of it is water. Land is 0 in `water`."))
        row = SceneScore(
            id=scene.id,
            site=scene.site,
            expected_error=expected.expected_error,
            share_within_1m=expected.share_within_1m,
            dx=record.dx,
            dy=record.dy,
            dz=record.dz,
            warnings=list(dict.fromkeys([*record.warnings, *warnings])),
        )
        errors = layout.errors(scene.id)
        trained = self._model.description.trained_blocks
        share = _void_trained_ground(errors, record, trained) if trained else 0
        if share == 1:
            return _Ready(skipped(scene, "The model was trained on all of its ground."))
        if share:
            row.warnings.append(
                f"{scene.dsm.path}: the model was trained on {share:.0%} of its ground, so only "
                "the rest is scored."
            )
        if trained is None:
            row.warnings.append(
                "This model does not record its ground. If it was trained on any of this table's, "
                "its scores are flattered."
            )
        pair = MappedPair(prediction, errors, layout.aligned_water(scene.id), grid_of(errors))
        return _Ready(row, pair, expected.badness)

    def _best_constant(self, pairs: Sequence[MappedPair], blocks: Blocks) -> float:
        sample = PixelSample(most=_SAMPLE_PIXELS)
        for pair in pairs:
            for pixels in pair.pixels(self._model.fitted, blocks):
                sample.add(np.isfinite(pixels.targets), pixels.targets)
        (targets,) = sample.layers()
        return self._model.fitted.prediction_target.best_constant(targets) if targets.size else 0.0

    def _score(self, site: str, scenes: Sequence[_Ready], advance: Callable[[], object]) -> None:
        fitted = self._model.fitted
        pairs = [scene.pair for scene in scenes if scene.pair]
        blocks = Blocks.over([pair.grid for pair in pairs], fitted.window)
        constant = self._best_constant(pairs, blocks)
        first_block = int(self._rng.integers(BLOCKS))
        whole = _PixelScores(self._model)
        for scene, pair in zip(scenes, pairs, strict=True):
            own = _PixelScores(self._model)
            for pixels in pair.pixels(fitted, blocks):
                # Each site starts at its own number, so that pooling joins few of their blocks.
                numbers = pixels.blocks + first_block
                own.add(replace(pixels, blocks=numbers % BLOCKS), constant)
                known = np.isfinite(pixels.targets)
                labels = numbers, np.full_like(numbers, len(self.scenes))
                self._sample.add(known, pixels.targets, pixels.errors, *labels, *pixels.layers)
            whole.merge(own)
            score = own.score()
            if score.true_error is None:
                reason = "No pixel has both a prediction and a truth."
                self.scenes.append(replace(scene.row, status="skipped", reason=reason))
            else:
                self.scenes.append(replace(scene.row, **asdict(score)))
                self.orders.append((scene.badness, score.true_error))
            advance()
        self.pooled.merge(whole)
        self.sites[site] = SiteScore(**asdict(whole.score()), constant=constant)

    def add_site(
        self, layout: Layout, truth: Source, scenes: Sequence[Scene], advance: Callable[[], object]
    ) -> None:
        """`advance` is called twice for each scene."""
        site = scenes[0].site
        ready = []
        grid_site(layout, site, truth, self._settings.grid, strict=False)
        records = {}
        for scene in scenes:
            records[scene.id] = _errors_alone(layout, scene, self._settings)
            advance()
        outputs = {
            n: layout.prediction("model", n) for n, record in records.items() if record.trains
        }
        mapped = self._write_maps(outputs) if outputs else {}
        for scene in scenes:
            one = self._ready(layout, scene, records[scene.id], mapped)
            if one.pair:
                ready.append(one)
            else:
                self.scenes.append(one.row)
                advance()
        if ready:
            self._score(site, ready, advance)
