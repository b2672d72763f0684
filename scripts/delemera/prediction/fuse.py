"""`delemera fuse`: one DSM from overlapping ones, each pixel weighed by its predicted error."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import DelemeraError
from delemera.core.files import scratch_folder
from delemera.core.progress import progress_bar
from delemera.core.text import name_some
from delemera.core.warnings import warn
from delemera.dataset.copies import FUSED_TAG, is_derived
from delemera.dataset.derived import local_mean
from delemera.geodata.align.arrays import Offset
from delemera.geodata.raster.geotiff import write_cog
from delemera.geodata.raster.heights import open_heights
from delemera.geodata.raster.warp import save_layer
from delemera.model.folder import FilePath, Model, ready_model
from delemera.prediction.coregistration import (
    Piece,
    area_of,
    box_of,
    box_on,
    fused_grid,
    register_pieces,
    shared_areas,
)
from delemera.prediction.dsm_table import DsmTable, row_warnings
from delemera.prediction.outputs import require_free, tagged
from delemera.prediction.rate import Rating, map_in, rank_table

BANDS = {"height_m": "m", "DSMs with a height": "1", "predicted error of the inputs (m)": "m"}
MOST_AT_A_PIXEL = 32
_FLOOR_METRES = 0.3
_SAME_SURFACE_METRES = 0.7
_FADE_PIXELS = 16
# Masked water has a height and no prediction. It counts only where nothing else does.
_UNRATED_METRES = 1e4


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the first axis. A void has no weight. Two values that tie give their mean."""
    order = np.argsort(values, axis=0)
    ranked = np.take_along_axis(values, order, 0)
    below = np.take_along_axis(weights, order, 0)
    below = below.cumsum(axis=0, dtype=np.float64)
    half = below[-1] / 2
    low, high = (
        np.take_along_axis(ranked, reached.argmax(axis=0)[None], 0)[0]
        for reached in (below >= half, below > half)
    )
    return np.asarray((low + high) / 2)


def fused_heights(heights: np.ndarray, errors: np.ndarray, fades: np.ndarray) -> np.ndarray:
    """From (DSM, y, x). A void's error is infinite.

    The weighted median chooses a surface. The heights near it are then averaged, each less towards
    its DSM's edge, so that no step shows where a DSM ends.
    """
    weights = (errors + _FLOOR_METRES) ** -2
    chosen = weighted_median(heights, weights)
    apart = np.nan_to_num(heights - chosen)
    weights = weights * fades * np.exp(-np.square(apart / _SAME_SURFACE_METRES) / 2)
    return np.asarray(chosen + (weights * apart).sum(0) / weights.sum(0).clip(min=1e-12))


def _heights_and_fade(piece: Piece, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The fade falls from 1 to nearly 0 at the edge of the DSM or of a void."""
    reach = _FADE_PIXELS
    sides = window.width + 2 * reach, window.height + 2 * reach
    heights = piece.read(Window(window.col_off - reach, window.row_off - reach, *sides))
    filled = local_mean(np.isfinite(heights).astype(np.float32), 2 * reach + 1)
    inside = np.s_[reach:-reach, reach:-reach]
    return heights[inside], (2 * filled[inside] - 1).clip(min=0.02)


def best_layers(pieces: Sequence[Piece], window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The heights, errors and fades of each pixel's best DSMs, and how many DSMs it had."""
    depth = min(max(len(pieces), 1), MOST_AT_A_PIXEL)
    layers = np.zeros((3, depth, window.height, window.width), np.float32)
    heights, errors, _ = layers
    heights[:] = np.nan
    errors[:] = np.inf
    count = np.zeros((window.height, window.width), np.float32)
    for number, piece in enumerate(sorted(pieces, key=lambda piece: piece.is_derived)):
        height, fade = _heights_and_fade(piece, window)
        if piece.is_derived:
            height[count > 0] = np.nan
        if piece.copy_of:
            height[np.isfinite(piece.copy_of.read(window))] = np.nan
        error = np.nan_to_num(piece.read_errors(window), nan=_UNRATED_METRES)
        own = np.stack([height, np.where(np.isnan(height), np.inf, error), fade])
        count += np.isfinite(height)
        if number < depth:
            layers[:, number] = own
            continue
        is_better = own[1] < errors.max(axis=0)
        layers[:, errors.argmax(axis=0)[is_better], *np.nonzero(is_better)] = own[:, is_better]
    return layers, count


def merged(pieces: Sequence[Piece], window: Window) -> np.ndarray:
    """The fused DSM's `BANDS`."""
    (heights, errors, fades), count = best_layers(pieces, window)
    rated = np.where(errors < _UNRATED_METRES, errors, np.nan)
    doubt = weighted_median(rated, np.nan_to_num((rated + _FLOOR_METRES) ** -2))
    return np.stack([fused_heights(heights, errors, fades), count, doubt])


_BLOCK = 256
_LARGE_OFFSET_METRES = 10.0


def _require_one_place(table: DsmTable) -> None:
    """From the DSMs' headers, before the long work."""
    grids = list(table.readable_grids(glance=True).values())
    if grids:
        fused_grid(table.path, grids)


def registered_groups(
    model: Model, table: DsmTable, scratch: Path
) -> tuple[list[Rating], list[list[Piece]]]:
    """Rates the DSMs, and registers them to each other. Their rasters lie in `scratch`."""
    ratings = rank_table(model, table, scratch / "errors")
    sources = {scene.id: scene.dsm for scene in table.scenes}
    grids = {}
    names = [rating.id for rating in ratings if rating.rank]
    with progress_bar("registering", 2 * len(names)) as progress:
        for name in names:
            with open_heights(sources[name].path, sources[name]) as dsm:
                save_layer(dsm, map_in(scratch / "heights", name))
                grids[name] = dsm.grid
            progress.update()
        grid = fused_grid(table.path, list(grids.values()))
        pieces = []
        for name in names:
            heights, errors = (map_in(scratch / kind, name) for kind in ("heights", "errors"))
            box = box_on(grid, grids[name])
            derived = is_derived(sources[name].path)
            pieces.append(Piece(name, heights, errors, grid, box, Offset(0, 0, 0, False), derived))
        if all(piece.is_derived for piece in pieces):
            pieces = [replace(piece, is_derived=False) for piece in pieces]
        return ratings, register_pieces(pieces, progress.update)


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


def _write(output: Path, pieces: list[Piece], tags: dict[str, str], scratch: Path) -> None:
    grid = pieces[0].grid
    boxes = np.array([piece.moved_box for piece in pieces])
    with progress_bar(output.name, grid.width * grid.height) as progress:

        def blocks() -> Iterator[tuple[Window, np.ndarray]]:
            for window in grid.blocks(_BLOCK):
                present = np.flatnonzero(shared_areas(boxes, box_of(window)))
                yield window, merged([pieces[index] for index in present], window)
                progress.update(window.width * window.height)

        write_cog(output, grid, blocks(), BANDS, tags, scratch)


def fuse(
    model: Model | FilePath,
    table: FilePath,
    output: FilePath,
    *,
    trust_code: bool = False,
    device: str | None = None,
) -> list[str]:
    """Merge a scene table's overlapping DSMs by their predicted error, with a model or its folder.

    They are registered to each other first, and need no `truth`. Band 1 of `output` has the heights
    in metres. Returns the warnings, which are also logged and kept in the file's tags.
    """
    dsms = DsmTable(Path(table))
    path = Path(output)
    require_free([path], dsms.files, "fused DSM", tagged(FUSED_TAG))
    with ready_model(model, trust_code, device) as ready, scratch_folder(path) as scratch:
        target = ready.fitted.prediction_target
        if not target.is_height_error:
            raise DelemeraError(
                f"`fuse` weighs heights by their error in metres, and this model predicts the "
                f"{target.label}. Use a variant with `target: absolute`."
            )
        _require_one_place(dsms)
        ratings, groups = registered_groups(ready, dsms, scratch)
        pieces = [piece for group in groups for piece in group]
        warnings = [*dsms.warnings, *_registration_warnings(groups), *row_warnings(ratings)]
        offsets = {piece.id: asdict(piece.offset) for piece in pieces}
        tags = {
            FUSED_TAG: "1",
            "DELEMERA_OFFSETS": json.dumps(offsets),
            "DELEMERA_WARNINGS": json.dumps(warnings),
        }
        _write(path, pieces, tags, scratch)
    warn(*warnings)
    return warnings
