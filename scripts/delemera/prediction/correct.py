"""`delemera correct`: a better DSM, and the bound of the error that is left."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from delemera.core.files import FilePath, paths_of
from delemera.core.spelling import spelling
from delemera.model.folder import Model
from delemera.prediction.engine import Options
from delemera.prediction.mapper import TILE_SIZE
from delemera.prediction.predict import predict_one, scene_of, source_of
from delemera.prediction.products import Correction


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
