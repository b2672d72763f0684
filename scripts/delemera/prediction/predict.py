"""`delemera predict`, as a function, a command and the workflow's stage."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.core.spelling import spelling, spelt
from delemera.core.warnings import warn
from delemera.geodata.records import StageRecord
from delemera.geodata.skips import run_stage
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.model.folder import FilePath, Model, load_model, ready_model
from delemera.prediction.dsm_list import listed_candidates
from delemera.prediction.maps import FORMAT_TAG, TILE_SIZE, rate_dsm
from delemera.prediction.open_dsm import candidate_of
from delemera.prediction.outputs import require_free, tagged
from delemera.search.folder import MODEL

_SMALLEST_TILE = 16


def predict_one(
    model: Model | FilePath,
    scene: Scene,
    output: Path,
    tile_size: int | None,
    trust_code: bool,
    device: str | None,
    others: Sequence[str] = (),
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
    require_free([output], inputs, "prediction", tagged(FORMAT_TAG))
    with ready_model(model, trust_code, device) as ready:
        wanted = [replace(scene.dsm, path=path) for path in others if ready.fitted.reads_others]
        candidates = [candidate_of(Path(source.path).name, source) for source in wanted]
        rate_dsm(ready, scene, output, tell, tile_size, candidates)
    return warnings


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
    band = None if dsm_band is None else str(dsm_band)
    scene = Scene(
        Path(dsm).stem,
        "",
        Source("dsm", os.fspath(dsm), dsm_crs, dsm_z_unit, dsm_nodata, band),
        {side: os.fspath(file) for side, file in [("left", left), ("right", right)] if file},
        os.fspath(water) if water else None,
        bands={name: os.fspath(file) for name, file in (bands or {}).items()},
        pixel_size=dsm_pixel_size,
    )
    paths = [os.fspath(path) for path in ([others] if isinstance(others, str | Path) else others)]
    with spelling("argument"):
        return predict_one(model, scene, Path(output), tile_size, trust_code, device, paths)


@dataclass(frozen=True, kw_only=True)
class PredictionRecord(StageRecord):
    id: str
    variant: str


def predict_scene(
    layout: Layout, variant: str, name: str, scene: Record, strict: bool
) -> PredictionRecord:
    output = layout.prediction(variant, name)
    folder = layout.search(variant) / MODEL

    record = PredictionRecord(id=name, variant=variant)

    def work() -> PredictionRecord:
        if not folder.exists():
            cause = "the search ran out of time before it had a champion"
            raise InputError(folder, cause, "Run the same command again to continue it.")
        model = load_model(folder, trust_code=True)
        dsm = Source(**scene["dsm"])
        warnings: list[str] = []
        row = Scene(
            name,
            "",
            dsm,
            scene["orthos"],
            scene["water"],
            bands=scene["bands"],
            pixel_size=scene.get("pixel_size"),
        )
        others = listed_candidates(layout) if model.fitted.reads_others else []
        rate_dsm(model, row, output, warnings.append, others=others)
        return replace(record, warnings=warnings)

    return run_stage(work, [output], record, strict)
