"""Each function damages the inputs of some of a site's scenes, and returns those scenes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import rasterio
from affine import Affine

from benchmarks.faults.sites import Site
from delemera.core.files import read_record, write_record
from delemera.demo.town import make_town, noise
from delemera.inputs.sources import Source

Rng = np.random.Generator
Plant = Callable[[Site, list[str], Rng], list[str]]


def _read(path: str | Path) -> tuple[np.ndarray, dict]:
    with rasterio.open(path) as raster:
        values = raster.read(1, masked=True).astype(np.float32).filled(np.nan)
        return values, {"crs": raster.crs, "transform": raster.transform, "nodata": np.nan}


def _write(path: Path, values: np.ndarray, place: dict) -> str:
    path.unlink(missing_ok=True)
    shape = {"height": values.shape[0], "width": values.shape[1], "count": 1}
    with rasterio.open(path, "w", driver="GTiff", dtype="float32", **shape, **place) as raster:
        raster.write(values.astype(np.float32), 1)
    return str(path)


def _use_dsm(site: Site, scene: str, heights: np.ndarray, place: dict, name: str = "") -> list[str]:
    path = _write(site.layout.root / f"{name or scene}.tif", heights, place)
    site.add_scene(replace(site.scenes[scene], id=name or scene, dsm=Source("dsm", path)))
    return [name or scene]


def _dsm(site: Site, scene: str) -> tuple[np.ndarray, dict]:
    return _read(site.scenes[scene].dsm.path)


def misaligned(site: Site, scenes: list[str], rng: Rng) -> list[str]:
    """One scene is moved by 45 to 70 m."""
    distance, bearing = rng.uniform(45, 70), rng.uniform(0, 2 * np.pi)
    move = Affine.translation(distance * np.cos(bearing), distance * np.sin(bearing))
    scene, (heights, place) = site.scenes[scenes[0]], _dsm(site, scenes[0])
    place["transform"] = move * place["transform"]
    orthos = {
        side: _write(site.layout.root / f"{side}.tif", _read(path)[0], place)
        for side, path in scene.orthos.items()
    }
    site.scenes[scene.id] = replace(scene, orthos=orthos)
    return _use_dsm(site, scene.id, heights, place)


def vertical_offset(site: Site, scenes: list[str], rng: Rng) -> list[str]:
    """One DSM is raised or lowered by 10 to 45 m."""
    heights, place = _dsm(site, scenes[0])
    return _use_dsm(site, scenes[0], heights + rng.choice([-1, 1]) * rng.uniform(10, 45), place)


def height_scale(site: Site, scenes: list[str], rng: Rng) -> list[str]:
    """One DSM is in feet."""
    heights, place = _dsm(site, scenes[0])
    return _use_dsm(site, scenes[0], heights / 0.3048, place)


def mismatched_pair(site: Site, scenes: list[str], rng: Rng) -> list[str]:
    """One row names another town's heights, at the right place and altitude."""
    scene = site.scenes[scenes[0]]
    truth, place = _read(site.layout.truth(scene.site))
    side = round(max(truth.shape) * place["transform"].a)
    other = make_town(side, int(rng.integers(10**6, 10**7))).heights
    other = cv2.resize(other, (max(truth.shape),) * 2, interpolation=cv2.INTER_NEAREST)
    other = other[: truth.shape[0], : truth.shape[1]] - np.median(other) + np.nanmedian(truth)
    site.add_truth("other", Source("truth", _write(site.layout.root / "other.tif", other, place)))
    site.add_scene(replace(scene, site="other"))
    return [scene.id]


def water(site: Site, scenes: list[str], rng: Rng) -> list[str]:
    """Two DSMs hold noise of 20 m on the river, or on a masked strip of a tenth of the site."""
    for scene in scenes[:2]:
        heights, place = _dsm(site, scene)
        wet = _read(site.layout.aligned_water(scene))[0] > 0
        if wet.shape != heights.shape:
            wet = np.zeros(heights.shape, bool)
            wet[len(wet) // 2 :][: len(wet) // 10] = True
            mask = _write(site.layout.root / f"{scene}_water.tif", wet, place)
            site.scenes[scene] = replace(site.scenes[scene], water=mask)
        heights[wet] = np.nanmedian(heights) + rng.normal(0, 20, wet.sum())
        _use_dsm(site, scene, heights, place)
    return scenes[:2]


def ground_change(site: Site, scenes: list[str], rng: Rng) -> list[str]:
    """Three DSMs show a new hall of 25 x 25 m, whose roof has 0.5 m of noise."""
    truth, _ = _read(site.layout.truth(site.scenes[scenes[0]].site))
    heights, place = _dsm(site, scenes[0])
    wet = _read(site.layout.aligned_water(scenes[0]))[0] > 0
    while True:
        row, column = (rng.uniform(0.2, 0.8, 2) * heights.shape).astype(int)
        if not wet[max(row - 30, 0) : row + 30, max(column - 30, 0) : column + 30].any():
            break
    first, (x, y) = site.record(scenes[0]), place["transform"] * (column, row)
    x, y, roof = x - first["dx"], y - first["dy"], np.nanmedian(truth) + rng.uniform(12, 20)
    for scene in scenes[:3]:
        record, (heights, place) = site.record(scene), _dsm(site, scene)
        east, north = place["transform"] * tuple(np.indices(heights.shape)[::-1])
        hall = np.maximum(abs(east - record["dx"] - x), abs(north - record["dy"] - y)) < 12.5
        heights[hall] = roof + record["dz"] + rng.normal(0, 0.5, hall.sum())
        _use_dsm(site, scene, heights, place)
    return scenes[:3]


def dead_channel(site: Site, scenes: list[str], rng: Rng) -> list[str]:
    """One ortho is overexposed, so that 95% of it is white."""
    scene, side = site.scenes[scenes[0]], str(rng.choice(["left", "right"]))
    grey, place = _read(scene.orthos[side])
    path = _write(site.layout.root / "white.tif", grey.clip(max=np.nanquantile(grey, 0.05)), place)
    site.add_scene(replace(scene, orthos=scene.orthos | {side: path}))
    return [scene.id]


def duplicate_scene(site: Site, scenes: list[str], rng: Rng) -> list[str]:
    """One DSM is listed again, 1 m higher and rounded to centimetres."""
    heights, place = _dsm(site, scenes[0])
    return [scenes[0], *_use_dsm(site, scenes[0], (heights + 1).round(2), place, "again")]


def flat_target(site: Site, scenes: list[str], rng: Rng) -> list[str]:
    """One DSM is its own truth, with 2 cm of noise."""
    heights, place = _read(site.layout.aligned(scenes[0]))
    return _use_dsm(site, scenes[0], heights + rng.normal(0, 0.02, heights.shape), place)


def untagged_nodata(site: Site, scenes: list[str], rng: Rng) -> list[str]:
    """One DSM's voids hold -9999, -100, 0 or 255, with no tag."""
    heights, place = _dsm(site, scenes[0])
    filled = np.nan_to_num(heights, nan=rng.choice([-9999, -100, 0, 255]))
    return _use_dsm(site, scenes[0], filled, place | {"nodata": None})


PLANTS: dict[str, Plant] = {
    plant.__name__: plant
    for plant in (
        misaligned, vertical_offset, height_scale, mismatched_pair, water, ground_change,
        dead_channel, duplicate_scene, flat_target, untagged_nodata,
    )
}  # fmt: skip


def make_labels_independent(site: Site, rng: Rng) -> None:
    """Each error map becomes heavy-tailed noise in patches of 8 pixels, with its old voids."""
    for scene in site.scenes:
        errors, place = _read(site.layout.errors(scene))
        field = noise(rng, max(errors.shape), 8)[: errors.shape[0], : errors.shape[1]]
        _write(site.layout.errors(scene), np.sinh(1.5 * field) + 0 * errors, place)


def destroy_signal(site: Site, variant: str) -> None:
    """Every band is scaled as if a void of 1e30 had got into its statistics."""
    fitted = read_record(site.layout.normalization(variant))
    for moments in fitted["moments"].values():
        moments["deviation"] = 1e29
    write_record(site.layout.normalization(variant), fitted)
