"""A table's scenes, taken through the workflow's own stages, predicted and scored.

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

from delemera.cluster.pool import Pool
from delemera.config.settings import Settings
from delemera.core.errors import InputError
from delemera.core.files import scratch_folder
from delemera.core.layout import Layout
from delemera.core.progress import progress_bar
from delemera.core.warnings import silenced
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.trained_blocks import TrainedBlocks
from delemera.geodata import skips
from delemera.geodata.align.pose import labelled_ground
from delemera.geodata.crs.ground import convert, pixel_metres, utm_zone
from delemera.geodata.raster.geotiff import grid_of, is_placeholder, open_raster, read_padded
from delemera.geodata.raster.grid import Grid, apply, widened
from delemera.geodata.raster.warp import warped
from delemera.geodata.records import SceneRecord
from delemera.geodata.truth import grid_site
from delemera.inputs.scene_table import Scene
from delemera.model.calibration import Sample
from delemera.model.folder import Model
from delemera.prediction.accuracy import map_true_error
from delemera.prediction.dsm_table import DsmTable
from delemera.prediction.mapper import Mapped, Mapper
from delemera.prediction.ranking import rating_of
from delemera.scoring.pixel_sample import PixelSample
from delemera.scoring.scores import CONSTANT, NETWORK, Interval, Predictions, Scores
from delemera.stack.registration import Survey

# Blocks this far apart share a number. It is odd, so that even numbers make a chequerboard.
_PERIOD = 45
_SAMPLE_PIXELS = 2**21
# Moves the progress bar on.
_Advance = Callable[[], object]


@dataclass(frozen=True, kw_only=True)
class Score:
    """The scores of some pixels. What has no meaning there, or for the target, is None."""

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
    """A recalibrated copy. `coverage` is on ground that its bound was not fitted to."""

    model: str
    pixels: int
    coverage: float | None


@dataclass(frozen=True, kw_only=True)
class Evaluation(Score):
    """scores.json. Its own scores pool every scene."""

    variant: str
    target: str
    rank_correlation: float | None
    recalibrated: Recalibration | None
    sites: dict[str, SiteScore]
    scenes: list[SceneScore]


@dataclass(frozen=True)
class Blocks:
    """Squares of a site's ground, the same for all its DSMs. They are the unit of intervals."""

    zone: CRS
    metres: float

    @classmethod
    def over(cls, grids: Sequence[Grid], chip_side: int, most_across: int = 16) -> Self:
        """Make blocks as large as a chip, and larger on large scenes."""
        sides = [max(chip_side, math.sqrt(math.prod(grid.shape)) / most_across) for grid in grids]
        metres = float(np.multiply(sides, [max(pixel_metres(grid)) for grid in grids]).max())
        return cls(utm_zone(grids[0].crs, *grids[0].centre), metres)

    def numbers(self, grid: Grid, cell: int = 4) -> np.ndarray:
        """Give each pixel the number of its block, to the nearest `cell` pixels."""
        rows, columns = np.mgrid[: grid.height : cell, : grid.width : cell] + cell / 2
        places = convert(grid.crs, self.zone, *apply(grid.transform, columns, rows))
        east, north = (np.array(places) // self.metres).astype(int) % _PERIOD
        numbers: np.ndarray = (east * _PERIOD + north).repeat(cell, 0).repeat(cell, 1)
        return numbers[: grid.height, : grid.width]


@dataclass(frozen=True)
class Pixels:
    """Pixels with both a prediction and a target. `layers` are the `Uncalibrated` ones."""

    layers: np.ndarray
    targets: np.ndarray
    errors: np.ndarray
    blocks: np.ndarray


@dataclass(frozen=True)
class _Ready:
    """A scene to score. `layout` has its map, on the DSM's own grid, and its errors, on `grid`."""

    row: SceneScore
    badness: float
    layout: Layout
    grid: Grid

    def pixels(self, fitted: FittedVariant, blocks: Blocks) -> Iterator[Pixels]:
        pixel_size = float(np.mean(pixel_metres(self.grid)))
        with (
            open_raster(self.layout.errors(self.row.id)) as errors,
            open_raster(self.layout.aligned_water(self.row.id)) as water,
            open_raster(self.layout.prediction("model", self.row.id)) as prediction,
            ExitStack() as stack,
        ):
            bands = [warped(prediction, self.grid, band=band) for band in prediction.indexes]
            readers = list(map(stack.enter_context, bands))
            for window in self.grid.blocks():
                # A gradient needs each pixel's neighbours.
                error = read_padded(errors, widened(window, 1))
                if fitted.mask_water and not is_placeholder(water):
                    error[read_padded(water, widened(window, 1)) > 0] = np.nan
                layers = np.stack([read(window) for read in readers])
                target = fitted.prediction_target.values(error, pixel_size)[1:-1, 1:-1]
                known = np.isfinite(layers[0] + target)
                numbers = blocks.numbers(self.grid.part(window))[known]
                yield Pixels(layers[:, known], target[known], error[1:-1, 1:-1][known], numbers)


def _skipped(scene: Scene, reason: str) -> SceneScore:
    return SceneScore(id=scene.id, site=scene.site, status="skipped", reason=reason)


def _void_trained_ground(errors: Path, record: SceneRecord, trained: TrainedBlocks) -> float:
    """Void the ground that the model trained on, in a scratch error map. Returns its share."""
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


class _PixelScores:
    """The scores of a scene, a site or a table, and what its DSMs' true errors come to."""

    def __init__(self, model: Model) -> None:
        self._bound = model.bound
        self._scores = Scores(model.target, ranks=True)
        self._totals: Counter[str] = Counter()

    def add(self, pixels: Pixels, constant: float) -> None:
        order = np.argsort(pixels.blocks, kind="stable")
        blocks, starts = np.unique(pixels.blocks[order], return_index=True)
        for block, inside in zip(blocks.tolist(), np.split(order, starts[1:]), strict=False):
            predictions: Predictions = {NETWORK: pixels.layers[0, inside], CONSTANT: constant}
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
            interval=self._scores.interval(NETWORK, confidence=0.95),
            mae=scores.mae,
            coverage=self._totals["covered"] / scores.pixels if self._bound else None,
            iou=scores.iou,
            ause=scores.ause,
            true_error=self._totals["error"] / scores.pixels,
            true_share_within_1m=self._totals["within_1m"] / scores.pixels,
            pixels=scores.pixels,
        )


class Scorer:
    """Scores site after site with a mapper of `Uncalibrated` maps, and keeps what spans them.

    `orders` pairs each scene's rating with its truth.
    """

    def __init__(self, mapper: Mapper, settings: Settings, pool: Pool) -> None:
        self._mapper = mapper
        self._model = mapper.model
        self._settings = settings
        self._pool = pool
        self._rng = np.random.default_rng(0)
        self._sample = PixelSample(most=_SAMPLE_PIXELS)
        self.pooled = _PixelScores(self._model)
        self.sites: dict[str, SiteScore] = {}
        self.scenes: list[SceneScore] = []
        self.orders: list[tuple[float, float]] = []

    def sample(self) -> tuple[Sample, np.ndarray]:
        """Give some of the scored pixels, and the block of each."""
        targets, errors, blocks, scenes, *layers = self._sample.layers()
        return Sample(np.stack(layers), targets, errors, scenes), blocks

    def _ready(
        self, layout: Layout, scene: Scene, record: SceneRecord, mapped: Mapped
    ) -> _Ready | SceneScore:
        """Make a scene ready to be scored, or give the row that says why it is skipped."""
        if record.is_skipped:
            return _skipped(scene, record.reason)
        if not record.trains:
            cause = f"It could not be aligned, so its true error is unknown: {record.reason}"
            return replace(_skipped(scene, cause), warnings=record.warnings)
        warnings = mapped[scene.id]
        if isinstance(warnings, InputError):
            return _skipped(scene, str(warnings))
        expected = rating_of(self._model, scene.id, layout.prediction("model", scene.id), False)
        if expected.reason:
            return _skipped(scene, expected.reason)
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
            return _skipped(scene, "The model was trained on all of its ground.")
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
        return _Ready(row, expected.badness, layout, grid_of(errors))

    def _best_constant(self, scenes: Sequence[_Ready], blocks: Blocks) -> float:
        sample = PixelSample(most=_SAMPLE_PIXELS)
        for scene in scenes:
            for pixels in scene.pixels(self._model.fitted, blocks):
                sample.add(np.isfinite(pixels.targets), pixels.targets)
        (targets,) = sample.layers()
        return self._model.target.best_constant(targets) if targets.size else 0.0

    def _score(self, site: str, scenes: Sequence[_Ready], advance: _Advance) -> None:
        fitted = self._model.fitted
        blocks = Blocks.over([scene.grid for scene in scenes], fitted.window)
        constant = self._best_constant(scenes, blocks)
        first_block = int(self._rng.integers(_PERIOD**2))
        whole = _PixelScores(self._model)
        for scene in scenes:
            own = _PixelScores(self._model)
            for pixels in scene.pixels(fitted, blocks):
                # Each site starts at its own number, so that pooling joins few of their blocks.
                numbers = pixels.blocks + first_block
                own.add(replace(pixels, blocks=numbers % _PERIOD**2), constant)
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

    def _write_maps(self, rows: list[tuple[Scene, Path]], everyone: Survey | None) -> Mapped:
        if everyone and rows:
            return self._mapper.map_rows(everyone, rows, self._pool)
        mapped: Mapped = {}
        for scene, path in rows:
            alone = Survey.of([scene], self._pool)
            mapped |= self._mapper.map_rows(alone, [(scene, path)], self._pool)
        return mapped

    def _add_site(
        self, layout: Layout, scenes: list[Scene], everyone: Survey | None, advance: _Advance
    ) -> None:
        """Score the scenes of a site that is gridded. `advance` is called twice for each."""
        records = {}
        for scene in scenes:
            records[scene.id] = map_true_error(layout, scene, self._settings)
            for spent in (layout.surface, layout.own_pixels, layout.reprojected, layout.aligned):
                spent(scene.id).unlink()
            advance()
        rows = [(s, layout.prediction("model", s.id)) for s in scenes if records[s.id].trains]
        mapped = self._write_maps(rows, everyone)
        ready = []
        for scene in scenes:
            one = self._ready(layout, scene, records[scene.id], mapped)
            if isinstance(one, _Ready):
                ready.append(one)
            else:
                self.scenes.append(one)
                advance()
        if ready:
            self._score(scenes[0].site, ready, advance)

    def add_table(self, table: DsmTable, beside: Path, is_alone: bool = False) -> None:
        """Map each row that has a truth, and score it. If it `is_alone`, it gets no companions."""
        everyone = None
        if self._model.fitted.reads_others and not is_alone:
            everyone = table.surveyed(self._pool)
            everyone.registered(self._pool)
        count = sum(bool(scene.site) for scene in table.scenes)
        # The stages' warnings are told once, at the end.
        with progress_bar(f"scoring {count:,} DSMs", 2 * count) as progress, silenced(skips.logger):
            for site, truth in sorted(table.sites.items()):
                scenes = [scene for scene in table.scenes if scene.site == site]
                with scratch_folder(beside) as scratch:
                    grid_site(Layout(scratch), site, truth, self._settings.grid, strict=False)
                    self._add_site(Layout(scratch), scenes, everyone, progress.update)
        self.scenes += [_skipped(row, "It has no `truth`.") for row in table.scenes if not row.site]
