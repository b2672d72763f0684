"""`delemera fuse`: one DSM from overlapping ones, each pixel weighed by its predicted error."""

import json
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, astuple, replace
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import DelemeraError
from delemera.core.files import FilePath, scratch_folder
from delemera.core.progress import progress_bar
from delemera.core.text import name_some
from delemera.core.warnings import warn
from delemera.dataset.copies import FUSED_TAG, is_derived
from delemera.dataset.derived import known_median
from delemera.geodata.align.arrays import Offset
from delemera.geodata.raster.geotiff import open_raster, write_cog
from delemera.geodata.raster.heights import open_heights
from delemera.geodata.raster.warp import save_layer
from delemera.inputs.scene_table import Scene
from delemera.model.folder import Model, ready_model
from delemera.prediction.coregistration import (
    Piece,
    area_of,
    box_of,
    box_on,
    fused_grid,
    register_pieces,
    shared_areas,
)
from delemera.prediction.dsm_table import Dsms, DsmTable, TablePredictor, row_warnings
from delemera.prediction.merging import Merged, best_layers, made_by_cloud, merged
from delemera.prediction.outputs import require_free, tagged
from delemera.prediction.products import BOUND_BAND, HEIGHT_BAND, Vote
from delemera.prediction.rate import Rating, map_in, rank_table, rating_of

logger = logging.getLogger(__name__)

_BANDS = {HEIGHT_BAND: "m", "DSMs with a height": "1"}
_INPUTS_BAND = "predicted error of the inputs (m)"
# Of a logistic distribution: the distance that holds 90% of it, over that which holds half.
_BOUND_OVER_MEDIAN = 2.68
_BLOCK = 256
_LARGE_OFFSET_METRES = 10.0


def _require_one_place(table: DsmTable) -> None:
    """From the DSMs' headers, before the long work."""
    grids = list(table.readable_grids(glance=True).values())
    if grids:
        fused_grid(table.path, grids)


def _mean_of_band(path: Path, band: int) -> float:
    total = 0.0
    count = 0
    with open_raster(path) as raster:
        for _, window in raster.block_windows(band):
            values = raster.read(band, window=window)
            total += float(np.nansum(values, dtype=np.float64))
            count += int(np.isfinite(values).sum())
    return total / max(count, 1)


def _rated(model: Model, table: DsmTable, folder: Path) -> list[Rating]:
    """Writes each DSM's map, or its `Vote`. A DSM whose vote moves it least is then the best."""
    predictor = TablePredictor(model, table)

    def rate_one(scene: Scene) -> Rating:
        path = map_in(folder, scene.id)
        if not model.fitted.prediction_target.is_surface:
            return rating_of(model, scene, path, predictor.write_map(scene, path))
        warnings = predictor.write_map(scene, path, Vote(model))
        return Rating(scene.id, mean_prediction=_mean_of_band(path, 3), warnings=warnings)

    return rank_table(model, table, rate_one, predictor)


def _registered(table: DsmTable, maps: dict[str, Path], scratch: Path) -> list[list[Piece]]:
    """`maps` has each rated DSM's, the best first."""
    sources = {scene.id: scene.dsm for scene in table.scenes}
    grids = {}
    with progress_bar("registering", 2 * len(maps)) as progress:
        for name in maps:
            with open_heights(sources[name].path, sources[name]) as dsm:
                save_layer(dsm, map_in(scratch, name))
                grids[name] = dsm.grid
            progress.update()
        grid = fused_grid(table.path, list(grids.values()))
        derived = {name for name in maps if is_derived(sources[name].path)}
        if derived == maps.keys():
            derived = set()
        unmoved = Offset(0, 0, 0, False)
        pieces = [
            Piece(
                name,
                map_in(scratch, name),
                path,
                grid,
                box_on(grid, grids[name]),
                unmoved,
                name in derived,
            )
            for name, path in maps.items()
        ]
        return register_pieces(pieces, progress.update)


def _registration_warnings(groups: list[list[Piece]]) -> Iterator[str]:
    pieces = [piece for group in groups for piece in group]
    if len(pieces) == 1:
        yield f"Only {pieces[0].id} could be used, so the result is that DSM."
    if len(groups) > 1:
        yield (
            f"The DSMs form {len(groups)} groups that share no ground, around "
            f"{name_some([group[0].id for group in groups])}. Each group keeps its own position "
            "and level, so expect steps between them."
        )
    derived = [piece.id for piece in pieces if piece.is_derived]
    if derived:
        yield f"Only gaps were filled from {name_some(derived)}, which `fuse` or `correct` made."
    for piece in pieces:
        original = piece.copy_of
        # Neighbouring tiles of one DSM share only a strip.
        if original and 2 * shared_areas(original.box[None], piece.box) > area_of(piece.box):
            yield f"{piece.id} is a copy of {original.id}, so it had no vote of its own."
    joined = [piece for group in groups if len(group) > 1 for piece in group]
    unsure = [piece.id for piece in joined if not piece.offset.determined]
    if unsure:
        yield (
            f"No shift from the other DSMs stood out for {name_some(unsure)}, so it was not "
            "moved sideways. Flat ground, noise, cloud, or a shift of over 30 m does that."
        )
    for piece in pieces:
        dz = piece.offset.dz
        if abs(dz) > _LARGE_OFFSET_METRES:
            yield (
                f"{piece.id} lay {abs(dz):.0f} m {'above' if dz > 0 else 'below'} the others, and "
                "was moved to their level. That mends another vertical datum, but not a wrong "
                "unit: check `dsm_z_unit`."
            )


class _Fusion:
    """The fused DSM, block by block, and how it compares with the plain median."""

    def __init__(self, pieces: list[Piece], is_surface: bool) -> None:
        self._pieces = pieces
        self._is_surface = is_surface
        self._boxes = np.array([piece.moved_box for piece in pieces])
        self.units = _BANDS | {BOUND_BAND if is_surface else _INPUTS_BAND: "m"}
        self._own_error = 0.0
        self._medians_error = 0.0

    def _block(self, window: Window) -> np.ndarray:
        present = [
            self._pieces[n] for n in np.flatnonzero(shared_areas(self._boxes, box_of(window)))
        ]
        (heights, *_), _ = best_layers(present, window)
        fused = merged(list(map(self._vote, present)), window)
        is_cloud = made_by_cloud(heights, fused.heights)
        fused.heights[is_cloud] = np.nan
        fused.errors[is_cloud] = np.nan
        if not self._is_surface:
            return np.stack(astuple(fused))
        self._compare(fused, known_median(heights))
        return np.stack([fused.heights, fused.count, fused.errors * _BOUND_OVER_MEDIAN])

    def _vote(self, piece: Piece) -> Piece:
        if not self._is_surface:
            return piece
        scale = 1 / _BOUND_OVER_MEDIAN
        return replace(piece, heights=piece.errors, error_band=2, error_scale=scale)

    def _compare(self, fused: Merged, median: np.ndarray) -> None:
        """Expected errors, with the truth at a Laplace distance from the fused height."""
        scale = (fused.errors * _BOUND_OVER_MEDIAN / math.log(10)).clip(min=1e-3)
        apart = np.abs(median - fused.heights)
        medians = apart + scale * np.exp(-apart / scale)
        self._own_error += float(scale[np.isfinite(medians)].sum())
        self._medians_error += float(np.nansum(medians))

    def blocks(self, advance: Callable[[int], object]) -> Iterator[tuple[Window, np.ndarray]]:
        for window in self._pieces[0].grid.blocks(_BLOCK):
            yield window, self._block(window)
            advance(window.width * window.height)

    def summary(self) -> str:
        offsets = [piece.offset for piece in self._pieces]
        shift = max(math.hypot(offset.dx, offset.dy) for offset in offsets)
        level = max(abs(offset.dz) for offset in offsets)
        tilt = max(math.hypot(offset.tilt_east, offset.tilt_north) for offset in offsets)
        text = (
            f"Fused {len(offsets)} DSM{'s' * (len(offsets) > 1)}, moved by up to {shift:.1f} m "
            f"sideways, {level:.1f} m in level and {tilt:.1f} m/km in tilt."
        )
        if self._medians_error:
            gain = 1 - self._own_error / self._medians_error
            text += f" The model expects {gain:.0%} less error than their median has."
        return text


def write_fusion(
    model: Model, table: DsmTable, ratings: list[Rating], maps: Path, output: Path, scratch: Path
) -> list[str]:
    """From the rated DSMs' rasters in the folder `maps`. Returns the warnings."""
    rated = {rating.id: map_in(maps, rating.id) for rating in ratings if rating.rank}
    groups = _registered(table, rated, scratch / "heights")
    pieces = [piece for group in groups for piece in group]
    warnings = [*table.warnings, *_registration_warnings(groups), *row_warnings(ratings)]
    offsets = {piece.id: asdict(piece.offset) for piece in pieces}
    tags = {
        FUSED_TAG: "1",
        "DELEMERA_OFFSETS": json.dumps(offsets),
        "DELEMERA_WARNINGS": json.dumps(warnings),
    }
    fusion = _Fusion(pieces, model.fitted.prediction_target.is_surface)
    grid = pieces[0].grid
    with progress_bar(output.name, grid.width * grid.height) as progress:
        write_cog(output, grid, fusion.blocks(progress.update), fusion.units, tags, scratch)
    logger.info("%s", fusion.summary())
    return warnings


def fuse(
    model: Model | FilePath,
    table: Dsms,
    output: FilePath,
    *,
    trust_code: bool = False,
    device: str | None = None,
) -> list[str]:
    """Merge a scene table's DSMs, or some DSM files, with a model, its folder or `"base"`.

    They are registered to each other first, and need no `truth`. Band 1 of `output` has the heights
    in metres. Returns the warnings, which are also logged and kept in the file's tags.
    """
    dsms = DsmTable(table)
    path = Path(output)
    require_free([path], dsms.files, "fused DSM", tagged(FUSED_TAG))
    with ready_model(model, trust_code, device) as ready, scratch_folder(path) as scratch:
        target = ready.fitted.prediction_target
        if not target.is_height_error:
            raise DelemeraError(
                f"`fuse` weighs heights by their error in metres, and this model predicts the "
                f"{target.label}. Use a variant with `target: surface`."
            )
        _require_one_place(dsms)
        ratings = _rated(ready, dsms, scratch / "maps")
        warnings = write_fusion(ready, dsms, ratings, scratch / "maps", path, scratch)
    warn(*warnings)
    return warnings
