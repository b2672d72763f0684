"""From a model and a DSM to a map of predicted error."""

import json
from collections.abc import Callable
from pathlib import Path

from delemera.core.errors import InputError
from delemera.core.files import scratch_folder
from delemera.core.progress import progress_bar
from delemera.geodata.raster.cog import write_cog
from delemera.inputs.sources import Source
from delemera.model.folder import Model
from delemera.prediction.bands import band_units, band_values, band_warnings
from delemera.prediction.blending import predict_tile
from delemera.prediction.novelty import novelty_warnings
from delemera.prediction.surface import open_surface

FORMAT_TAG, TILE_SIZE = "DELEMERA_FORMAT", 2048


def _needed_orthos(model: Model, dsm: str, given: dict[str, str]) -> dict[str, str]:
    if missing := [f"`{side}`" for side in model.orthos if side not in given]:
        remedy = f"Give {' and '.join(missing)}, or use a model trained without orthos."
        raise InputError(dsm, "lacks an ortho that the model was trained with", remedy)
    return {side: given[side] for side in model.orthos}


def _tags(model: Model, dsm: str, warnings: list[str]) -> dict[str, str]:
    fitted, bound = model.fitted, model.description.bound
    about = {
        "name": fitted.name,
        "normalize": fitted.normalize,
        "target": fitted.target,
        "mask_water": fitted.mask_water,
        "test_coverage": bound.test_coverage if bound else None,
    }
    # JSON escapes what a TIFF tag cannot hold.
    records = {"DSM": dsm, "MODEL": about, "WARNINGS": warnings}
    return {FORMAT_TAG: "1"} | {f"DELEMERA_{key}": json.dumps(v) for key, v in records.items()}


def rate_dsm(
    model: Model,
    dsm: Source,
    orthos: dict[str, str],
    water: str | None,
    output: Path,
    warn: Callable[[str], None],
    tile_size: int = TILE_SIZE,
) -> None:
    """Warnings come before the long work. Orthos and water that the model ignores are not read."""
    orthos = _needed_orthos(model, dsm.path, orthos)
    water = water if model.fitted.mask_water else None
    with scratch_folder(output) as scratch, open_surface(dsm, orthos, water, scratch) as surface:
        warnings = surface.warnings + novelty_warnings(surface, model) + band_warnings(model)
        for warning in warnings:
            warn(warning)
        grid = surface.grid
        with progress_bar(output.name, grid.width * grid.height) as progress:
            blocks = (
                (tile, band_values(model, predict_tile(model, surface, tile, progress.update)))
                for tile in grid.blocks(tile_size)
            )
            tags = _tags(model, dsm.path, warnings)
            write_cog(output, grid, blocks, band_units(model), tags, scratch)
