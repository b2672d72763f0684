"""`delemera.fuse`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import DelemeraError
from delemera.core.files import scratch_folder
from delemera.core.progress import progress_bar
from delemera.core.text import name_some
from delemera.core.warnings import warn
from delemera.geodata.align.arrays import Offset
from delemera.geodata.raster.cog import write_cog
from delemera.geodata.raster.heights import open_heights
from delemera.geodata.raster.warp import save_layer
from delemera.model.folder import Model
from delemera.prediction.device import FilePath, ready_model
from delemera.prediction.dsm_table import DsmTable
from delemera.prediction.fusion.merging import BANDS, merged
from delemera.prediction.fusion.pieces import Piece, box_of, box_on, fused_grid, shared_areas
from delemera.prediction.fusion.registration import register_pieces
from delemera.prediction.outputs import has_tag, require_free
from delemera.prediction.ratings import Rating, map_in, rank_table
from delemera.prediction.rows import row_warnings

_FORMAT_TAG = "DELEMERA_FUSION_FORMAT"
_BLOCK = 256
_LARGE_OFFSET_METRES = 10.0


def _require_one_place(table: DsmTable) -> None:
    """From the DSMs' headers, before the long work."""
    if grids := list(table.readable_grids(glance=True).values()):
        fused_grid(table.path, grids)


def registered_groups(
    model: Model, table: DsmTable, scratch: Path
) -> tuple[list[Rating], list[list[Piece]]]:
    """Rates the DSMs, and registers them to each other. Their rasters lie in `scratch`."""
    ratings = rank_table(model, table, scratch / "errors")
    sources, grids = {scene.id: scene.dsm for scene in table.scenes}, {}
    names = [rating.id for rating in ratings if rating.rank]
    with progress_bar("registering", 2 * len(names)) as progress:
        for name in names:
            with open_heights(sources[name].path, sources[name]) as dsm:
                save_layer(dsm, map_in(scratch / "heights", name))
                grids[name] = dsm.grid
            progress.update()
        grid, pieces = fused_grid(table.path, list(grids.values())), []
        for name in names:
            heights, errors = (map_in(scratch / kind, name) for kind in ("heights", "errors"))
            box = box_on(grid, grids[name])
            pieces.append(Piece(name, heights, errors, grid, box, Offset(0, 0, 0, True)))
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
    if unsure := [piece.id for piece in pieces if not piece.offset.determined]:
        yield (
            f"No shift from the other DSMs stood out for {name_some(unsure)}, so only the level "
            "was matched. Flat ground, noise, or a shift of over 30 m does that."
        )
    for piece in pieces:
        if abs(dz := piece.offset.dz) > _LARGE_OFFSET_METRES:
            yield (
                f"{piece.id} lay {abs(dz):.0f} m {'above' if dz > 0 else 'below'} the others, and "
                "was moved to their level. That mends another vertical datum, but not a wrong "
                "unit: check `dsm_z_unit`."
            )


def _write(output: Path, pieces: list[Piece], tags: dict[str, str], scratch: Path) -> None:
    grid, boxes = pieces[0].grid, np.array([piece.moved_box for piece in pieces])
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
    dsms, path = DsmTable(Path(table)), Path(output)
    require_free([path], dsms.files, "fused DSM", has_tag(_FORMAT_TAG))
    with ready_model(model, trust_code, device) as ready, scratch_folder(path) as scratch:
        goal = ready.fitted.goal
        if not goal.is_height_error:
            raise DelemeraError(
                f"`fuse` weighs heights by their error in metres, and this model predicts the "
                f"{goal.label}. Use a variant with `target: absolute`."
            )
        _require_one_place(dsms)
        ratings, groups = registered_groups(ready, dsms, scratch)
        pieces = [piece for group in groups for piece in group]
        warnings = [*dsms.warnings, *_registration_warnings(groups), *row_warnings(ratings)]
        offsets = {piece.id: asdict(piece.offset) for piece in pieces}
        tags = {
            _FORMAT_TAG: "1",
            "DELEMERA_OFFSETS": json.dumps(offsets),
            "DELEMERA_WARNINGS": json.dumps(warnings),
        }
        _write(path, pieces, tags, scratch)
    warn(*warnings)
    return warnings
