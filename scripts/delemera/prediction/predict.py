"""`delemera predict` and `delemera correct`: one DSM's map of error, or a better DSM."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from delemera.cluster.cluster_pool import open_pool
from delemera.core.errors import DelemeraError
from delemera.core.files import FilePath, paths_of
from delemera.core.spelling import spelling, spelt
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.model.folder import Model
from delemera.prediction.engine import Options
from delemera.prediction.mapper import TILE_SIZE, open_mapper
from delemera.prediction.open_dsm import as_read_by
from delemera.prediction.outputs import require_free, tagged
from delemera.prediction.products import Correction, ErrorMap, Product
from delemera.stack.registration import Survey

_SMALLEST_TILE = 16


def predict_one(
    model: Model | FilePath,
    scene: Scene,
    output: Path,
    others: Sequence[str],
    options: Options,
    kind: type[Product],
) -> list[str]:
    """Do the work of `predict` or `correct`, and return the warnings."""
    if options.tile_size is not None and options.tile_size < _SMALLEST_TILE:
        remedy = f"Make it {_SMALLEST_TILE} or more."
        raise DelemeraError(f"{spelt('tile_size')} is {options.tile_size}. {remedy}")
    if scene.pixel_size is not None and not 0 < scene.pixel_size < math.inf:
        raise DelemeraError(
            f"{spelt('dsm_pixel_size')} is {scene.pixel_size}. Give metres above 0."
        )
    inputs = [*scene.rasters, *filter(None, [scene.water]), *others]
    label = "prediction" if kind is ErrorMap else "correction"
    require_free([output], inputs, label, tagged(kind.tag))
    with (
        open_pool(options.cores, options.scheduler) as pool,
        open_mapper(model, options, pool, output, kind) as mapper,
    ):
        if mapper.model.fitted.reads_others and others:
            # Each of the others is named by its file. One that is given twice counts once.
            paths = dict.fromkeys(path for path in others if path != scene.id)
            rows = [scene, *(Scene(path, "", replace(scene.dsm, path=path)) for path in paths)]
        else:
            rows = [as_read_by(mapper.model.fitted, scene)]
        survey = Survey.of(rows, pool)
        survey.registered(pool)
        for name in survey.skipped.keys() - {scene.id}:
            raise survey.skipped[name]
        return mapper.map_one(survey, scene, output, pool, warns=True)


def source_of(
    dsm: FilePath, crs: str | None, z_unit: str | None, nodata: float | None, band: int | str | None
) -> Source:
    """Describe a DSM file, with the overrides of its metadata."""
    return Source("dsm", os.fspath(dsm), crs, z_unit, nodata, None if band is None else str(band))


def scene_of(
    dsm: Source,
    left: FilePath | None,
    right: FilePath | None,
    water: FilePath | None,
    bands: Mapping[str, FilePath],
    pixel_size: float | None,
) -> Scene:
    """Make the table's row that one DSM's files would have."""
    return Scene(
        Path(dsm.path).stem,
        "",
        dsm,
        {side: os.fspath(file) for side, file in [("left", left), ("right", right)] if file},
        os.fspath(water) if water else None,
        bands={name: os.fspath(file) for name, file in bands.items()},
        pixel_size=pixel_size,
    )


def predict(
    model: Model | FilePath,
    dsm: FilePath,
    output: FilePath,
    *,
    left: FilePath | None = None,
    right: FilePath | None = None,
    water: FilePath | None = None,
    bands: Mapping[str, FilePath] | None = None,
    others: Sequence[FilePath] = (),
    dsm_crs: str | None = None,
    dsm_z_unit: str | None = None,
    dsm_nodata: float | None = None,
    dsm_band: int | str | None = None,
    dsm_pixel_size: float | None = None,
    tile_size: int = TILE_SIZE,
    cores: int | None = None,
    scheduler: str | None = None,
    trust_code: bool = False,
    device: str | None = None,
) -> list[str]:
    """Rate `dsm` with a model or its folder, as a cloud-optimised GeoTIFF on the DSM's grid.

    Band 1 is the median absolute error in metres, and band 2 a bound that holds 90% of the time.
    `bands` has the file of each `band_NAME` column by NAME, and the other inputs mean what the
    scene table's columns do. `tile_size`, in pixels, sets the memory used and not the result.
    `others` are more DSMs of its ground, for a model that reads them; the overrides hold for them.
    `cores` and `scheduler` are as in `fuse`. Returns the warnings, which are also logged and kept
    in the file's tags. Bad input raises `DelemeraError`. docs/prediction.md has the rest.
    """
    source = source_of(dsm, dsm_crs, dsm_z_unit, dsm_nodata, dsm_band)
    scene = scene_of(source, left, right, water, bands or {}, dsm_pixel_size)
    with spelling("argument"):
        options = Options(tile_size, cores, scheduler, trust_code, device)
        return predict_one(model, scene, Path(output), paths_of(others), options, ErrorMap)


def correct(
    model: Model | FilePath,
    dsm: FilePath,
    output: FilePath,
    *,
    left: FilePath | None = None,
    right: FilePath | None = None,
    water: FilePath | None = None,
    bands: Mapping[str, FilePath] | None = None,
    others: Sequence[FilePath] = (),
    dsm_crs: str | None = None,
    dsm_z_unit: str | None = None,
    dsm_nodata: float | None = None,
    dsm_band: int | str | None = None,
    dsm_pixel_size: float | None = None,
    tile_size: int = TILE_SIZE,
    cores: int | None = None,
    scheduler: str | None = None,
    trust_code: bool = False,
    device: str | None = None,
) -> list[str]:
    """Correct `dsm` with a `surface` model, its folder or `"base"`. The rest is as in `predict`.

    Band 1 of `output` is the corrected height in metres, on the DSM's grid and level. Band 2 is a
    bound on its error that holds 90% of the time. Voids stay void. Returns the warnings.
    """
    source = source_of(dsm, dsm_crs, dsm_z_unit, dsm_nodata, dsm_band)
    scene = scene_of(source, left, right, water, bands or {}, dsm_pixel_size)
    with spelling("argument"):
        options = Options(tile_size, cores, scheduler, trust_code, device)
        return predict_one(model, scene, Path(output), paths_of(others), options, Correction)
