"""`delemera predict`: one DSM's map of error."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from delemera.core.errors import DelemeraError
from delemera.core.files import FilePath
from delemera.core.spelling import spelling, spelt
from delemera.core.warnings import warn
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.model.folder import Model, ready_model
from delemera.prediction.maps import TILE_SIZE, write_maps
from delemera.prediction.open_dsm import candidate_of
from delemera.prediction.outputs import require_free, tagged
from delemera.prediction.products import Correction, ErrorMap

_SMALLEST_TILE = 16


def predict_one(
    model: Model | FilePath,
    scene: Scene,
    output: Path,
    tile_size: int | None,
    trust_code: bool,
    device: str | None,
    others: Sequence[str] = (),
    kind: type[ErrorMap | Correction] = ErrorMap,
) -> list[str]:
    tile_size = TILE_SIZE if tile_size is None else tile_size
    if tile_size < _SMALLEST_TILE:
        remedy = f"Make it {_SMALLEST_TILE} or more."
        raise DelemeraError(f"{spelt('tile_size')} is {tile_size}. {remedy}")
    if scene.pixel_size is not None and not 0 < scene.pixel_size < math.inf:
        raise DelemeraError(
            f"{spelt('dsm_pixel_size')} is {scene.pixel_size}. Give metres above 0."
        )
    warnings: list[str] = []

    def tell(warning: str) -> None:
        warnings.append(warning)
        warn(warning)

    inputs = [*scene.rasters, *filter(None, [scene.water]), *others]
    require_free(
        [output], inputs, "prediction" if kind is ErrorMap else "correction", tagged(kind.tag)
    )
    with ready_model(model, trust_code, device) as ready:
        wanted = [replace(scene.dsm, path=path) for path in others if ready.fitted.reads_others]
        candidates = [candidate_of(Path(source.path).name, source) for source in wanted]
        write_maps(ready, scene, {output: kind(ready)}, tell, tile_size, candidates)
    return warnings


def source_of(
    dsm: FilePath, crs: str | None, z_unit: str | None, nodata: float | None, band: int | str | None
) -> Source:
    return Source("dsm", os.fspath(dsm), crs, z_unit, nodata, None if band is None else str(band))


def scene_of(
    dsm: Source,
    left: FilePath | None,
    right: FilePath | None,
    water: FilePath | None,
    bands: Mapping[str, FilePath],
    pixel_size: float | None,
) -> Scene:
    return Scene(
        Path(dsm.path).stem,
        "",
        dsm,
        {side: os.fspath(file) for side, file in [("left", left), ("right", right)] if file},
        os.fspath(water) if water else None,
        bands={name: os.fspath(file) for name, file in bands.items()},
        pixel_size=pixel_size,
    )


def paths_of(files: Sequence[FilePath]) -> list[str]:
    return [os.fspath(path) for path in ([files] if isinstance(files, str | Path) else files)]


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
    trust_code: bool = False,
    device: str | None = None,
) -> list[str]:
    """Rate `dsm` with a model or its folder, as a cloud-optimised GeoTIFF on the DSM's grid.

    Band 1 is the median absolute error in metres, and band 2 a bound that holds 90% of the time.
    `bands` has the file of each `band_NAME` column by NAME, and the other inputs mean what the
    scene table's columns do. `tile_size`, in pixels, sets the memory used and not the result.
    `others` are more DSMs of its ground, for a model that reads them; the overrides hold for them.
    Returns the warnings, which are also logged and kept in the file's tags. Bad input raises
    `DelemeraError`. docs/prediction.md has the rest.
    """
    source = source_of(dsm, dsm_crs, dsm_z_unit, dsm_nodata, dsm_band)
    scene = scene_of(source, left, right, water, bands or {}, dsm_pixel_size)
    with spelling("argument"):
        options = tile_size, trust_code, device, paths_of(others)
        return predict_one(model, scene, Path(output), *options)
