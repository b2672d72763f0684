"""From a model and a DSM to a map of predicted error."""

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from delemera.core.errors import InputError
from delemera.core.files import scratch_folder
from delemera.core.progress import progress_bar
from delemera.core.spelling import spelt
from delemera.core.text import name_some
from delemera.dataset.bands import HEIGHTS, ORTHOS, column_of
from delemera.dataset.companions import Candidate
from delemera.geodata.raster.cog import write_cog
from delemera.inputs.scene_table import Scene
from delemera.model.folder import Model
from delemera.prediction.bands import band_warnings
from delemera.prediction.blending import predict_tile
from delemera.prediction.context import with_context
from delemera.prediction.novelty import novelty_warnings
from delemera.prediction.surface import OpenDsm, open_surface
from delemera.prediction.unplaced import is_unplaced, read_unplaced

FORMAT_TAG, TILE_SIZE = "DELEMERA_FORMAT", 2048


def needed_files(model: Model, scene: Scene) -> tuple[dict[str, str], dict[str, str]]:
    """The scene's orthos and `band_NAME` rasters that the model reads."""
    columns = dict.fromkeys(map(column_of, model.fitted.bands))
    names = [name for name in columns if name not in (HEIGHTS, *ORTHOS)]
    lacking = {
        "an ortho": [side for side in model.fitted.orthos if side not in scene.orthos],
        "a band": [f"band_{name}" for name in names if name not in scene.bands],
    }
    if missing := [spelt(column) for kind in lacking.values() for column in kind]:
        kinds = name_some([kind for kind, absent in lacking.items() if absent])
        remedy = f"Give {name_some(missing, len(missing))}, or use a model that needs less."
        raise InputError(scene.dsm.path, f"lacks {kinds} that the model was trained with", remedy)
    orthos = {side: scene.orthos[side] for side in model.fitted.orthos}
    return orthos, {name: scene.bands[name] for name in names}


def _require_channels(model: Model, surface: OpenDsm, bands: dict[str, str]) -> None:
    for name, file in bands.items():
        wanted = [channel for channel in model.fitted.bands if column_of(channel) == name]
        found = [channel for channel in surface.reader.bands if column_of(channel) == name]
        if not set(wanted) <= set(found):
            cause = f"gives {name_some(found)}, and the model reads {name_some(wanted)}"
            remedy = f"Give {spelt(f'band_{name}')} a raster with as many bands as training's."
            raise InputError(file, cause, remedy)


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
    scene: Scene,
    output: Path,
    warn: Callable[[str], None],
    tile_size: int = TILE_SIZE,
    others: Sequence[Candidate] = (),
) -> None:
    """Warnings come before the long work. Inputs that the model ignores are not read."""
    dsm, (orthos, bands) = scene.dsm, needed_files(model, scene)
    water = scene.water if model.fitted.mask_water else None
    needed, is_placed = (
        replace(scene, orthos=orthos, bands=bands, water=water),
        not is_unplaced(dsm),
    )
    with (
        scratch_folder(output) as scratch,
        open_surface(dsm, orthos, water, scratch, bands)
        if is_placed
        else nullcontext(read_unplaced(needed, model.fitted)) as bare,
        with_context(bare, model.fitted, others) as surface,
    ):
        _require_channels(model, surface, bands)
        warnings = surface.warnings + novelty_warnings(surface, model) + band_warnings(model)
        for warning in warnings:
            warn(warning)
        grid = surface.grid
        target = model.fitted.goal
        bound = model.description.bound
        units = target.band_units(model.genome["loss"], bound)
        with progress_bar(output.name, grid.width * grid.height) as progress:
            blocks = (
                (tile, target.bands(predict_tile(model, surface, tile, progress.update), bound))
                for tile in grid.blocks(tile_size)
            )
            tags = _tags(model, dsm.path, warnings)
            write_cog(output, grid, blocks, units, tags, scratch, is_placed)
