"""Each function damages the inputs of a site's first scenes, by a given strength."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import rasterio
from affine import Affine
from rasterio.crs import CRS
from scipy import ndimage

from delemera.audit.registration import smoothed
from delemera.inputs.sources import Source
from delemera.simulation.landscape import noise
from delemera.simulation.town import make_town
from tests.support.sites import Site

Rng = np.random.Generator


@dataclass(frozen=True)
class Planted:
    """`spot` is where in the first scene's CRS, for a fault that has a place."""

    scenes: list[str]
    spot: tuple[CRS, float, float] | None = None


Plant = Callable[[Site, list[str], float, Rng], Planted]


@dataclass(frozen=True)
class Raster:
    values: np.ndarray
    crs: CRS
    transform: Affine
    nodata: float | None = math.nan

    @classmethod
    def read(cls, path: str | Path) -> "Raster":
        with rasterio.open(path) as raster:
            values = raster.read(1, masked=True).astype(np.float32).filled(np.nan)
            return cls(values * raster.scales[0] + raster.offsets[0], raster.crs, raster.transform)

    @property
    def centre(self) -> tuple[float, float]:
        x, y = self.transform * (self.values.shape[1] / 2, self.values.shape[0] / 2)
        return x, y

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        east, north = self.transform * tuple(np.indices(self.values.shape)[::-1] + 0.5)
        return np.asarray(east), np.asarray(north)

    def write(self, path: Path) -> str:
        path.unlink(missing_ok=True)
        height, width = self.values.shape
        place = {"crs": self.crs, "transform": self.transform, "nodata": self.nodata}
        with rasterio.open(path, "w", "GTiff", width, height, 1, dtype="float32", **place) as file:
            file.write(self.values.astype(np.float32), 1)
        return str(path)

    def add_to(self, site: Site) -> str:
        """Under a new name, so that the site sees a changed row."""
        return self.write(site.layout.root / f"{len(list(site.layout.root.glob('*.tif')))}.tif")


def _dsm(site: Site, scene: str) -> Raster:
    return Raster.read(site.scenes[scene].dsm.path)


def _use_dsm(site: Site, scene: str, dsm: Raster, name: str = "") -> Planted:
    source = Source("dsm", dsm.add_to(site))
    name = name or scene
    site.scenes[name] = replace(site.scenes[scene], id=name, dsm=source)
    return Planted([name])


def _use_heights(site: Site, scene: str, heights: np.ndarray) -> Planted:
    return _use_dsm(site, scene, replace(_dsm(site, scene), values=heights))


def _change_orthos(
    site: Site, scene: str, sides: list[str], change: Callable[[Raster], Raster]
) -> Planted:
    row = site.scenes[scene]
    changed = {side: change(Raster.read(row.orthos[side])).add_to(site) for side in sides}
    site.scenes[scene] = replace(row, orthos=row.orthos | changed)
    return Planted([scene])


def _truth(site: Site, scene: str) -> Raster:
    return Raster.read(site.layout.truth(site.scenes[scene].site))


def _use_truth(site: Site, scene: str, truth: Raster) -> Planted:
    site.truths["other"] = Source("truth", truth.add_to(site))
    site.scenes[scene] = replace(site.scenes[scene], site="other")
    return Planted([scene])


def _move(site: Site, scene: str, move: Affine) -> Planted:
    def moved(raster: Raster) -> Raster:
        return replace(raster, transform=move * raster.transform)

    _change_orthos(site, scene, list(site.scenes[scene].orthos), moved)
    return _use_dsm(site, scene, moved(_dsm(site, scene)))


def _heading(length: float, rng: Rng) -> tuple[float, float]:
    bearing = rng.uniform(0, 2 * math.pi)
    return length * math.cos(bearing), length * math.sin(bearing)


def _some_orthos(rng: Rng) -> list[str]:
    return [["left"], ["right"], ["left", "right"], ["left", "right"]][rng.integers(4)]


def shift(site: Site, scenes: list[str], metres: float, rng: Rng) -> Planted:
    return _move(site, scenes[0], Affine.translation(*_heading(metres, rng)))


def turn(site: Site, scenes: list[str], degrees: float, rng: Rng) -> Planted:
    pivot = _dsm(site, scenes[0]).centre
    return _move(site, scenes[0], Affine.rotation(degrees * rng.choice([-1, 1]), pivot))


def tilt(site: Site, scenes: list[str], metres_a_km: float, rng: Rng) -> Planted:
    dsm = _dsm(site, scenes[0])
    along_east, along_north = _heading(metres_a_km / 1000, rng)
    east, north = dsm.places()
    x, y = dsm.centre
    ramp = along_east * (east - x) + along_north * (north - y)
    return _use_heights(site, scenes[0], dsm.values + ramp)


def lift(site: Site, scenes: list[str], metres: float, rng: Rng) -> Planted:
    heights = _dsm(site, scenes[0]).values
    return _use_heights(site, scenes[0], heights + metres * rng.choice([-1, 1]))


def stretch(site: Site, scenes: list[str], factor: float, rng: Rng) -> Planted:
    """Heights are multiplied or divided by the factor."""
    heights = _dsm(site, scenes[0]).values
    return _use_heights(site, scenes[0], heights * factor ** float(rng.choice([-1, 1])))


def feet(site: Site, scenes: list[str], _: float, rng: Rng) -> Planted:
    return _use_heights(site, scenes[0], _dsm(site, scenes[0]).values / 0.3048)


def other_truth(site: Site, scenes: list[str], _: float, rng: Rng) -> Planted:
    """A generated town's heights, at the right place and altitude."""
    truth = _truth(site, scenes[0])
    rows, columns = truth.values.shape
    town = make_town(round(max(rows, columns) * truth.transform.a), int(rng.integers(10**6, 10**7)))
    other = cv2.resize(town.heights, (max(rows, columns),) * 2, interpolation=cv2.INTER_NEAREST)
    other = other[:rows, :columns] - np.median(other) + np.nanmedian(truth.values)
    return _use_truth(site, scenes[0], replace(truth, values=other))


def bare_earth(site: Site, scenes: list[str], _: float, rng: Rng) -> Planted:
    """Whatever is narrower than 50 to 80 m is taken off the truth."""
    truth = _truth(site, scenes[0])
    cell = truth.transform.a
    known = np.isfinite(truth.values)
    # Stray low returns would otherwise pull the ground down.
    heights = cv2.medianBlur(np.nan_to_num(truth.values, nan=1e4).astype(np.float32), 5)
    ground = ndimage.grey_opening(heights, round(rng.uniform(50, 80) / cell))
    ground = smoothed(np.where(known & (ground < 1e3), ground, np.nan), 3 / cell)
    return _use_truth(site, scenes[0], replace(truth, values=ground))


def coarsen(site: Site, scenes: list[str], ratio: float, rng: Rng) -> Planted:
    """The truth is averaged into cells of that many of the DSM's pixels."""
    truth = _truth(site, scenes[0])
    factor = ratio * _dsm(site, scenes[0]).transform.a / truth.transform.a
    means = cv2.resize(
        truth.values, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA
    )
    coarse = replace(truth, values=means, transform=truth.transform * Affine.scale(factor))
    return _use_truth(site, scenes[0], coarse)


def flood(site: Site, scenes: list[str], metres: float, rng: Rng) -> Planted:
    """A masked strip, a tenth of the scene, holds noise of that deviation."""
    dsm = _dsm(site, scenes[0])
    wet = np.zeros(dsm.values.shape, bool)
    wet[round(rng.uniform(0.2, 0.7) * len(wet)) :][: len(wet) // 10] = True
    mask = replace(dsm, values=wet).add_to(site)
    site.scenes[scenes[0]] = replace(site.scenes[scenes[0]], water=mask)
    waves = np.nanmedian(dsm.values) + rng.normal(0, metres, wet.shape)
    return _use_heights(site, scenes[0], np.where(wet, waves, dsm.values))


def build(site: Site, scenes: list[str], side: float, rng: Rng) -> Planted:
    """Up to three DSMs show a new square hall, whose roof has 0.5 m of noise.

    It stands anywhere, over whatever was there, and 8 to 16 m above the median of that.
    """
    truth = _truth(site, scenes[0])
    dsm = _dsm(site, scenes[0])
    x, y = dsm.transform * tuple(rng.uniform(0.2, 0.8, 2) * dsm.values.shape[::-1])

    def hall(raster: Raster, dx: float = 0, dy: float = 0) -> np.ndarray:
        east, north = raster.places()
        return np.asarray(np.maximum(abs(east - dx - x), abs(north - dy - y)) < side / 2)

    if truth.crs != dsm.crs:
        truth = Raster.read(site.layout.aligned(scenes[0]))
    roof = np.nanmedian(truth.values[hall(truth)]) + rng.uniform(8, 16)
    for scene in scenes[:3]:
        record = site.record(scene)
        dsm = _dsm(site, scene)
        built = roof + record["dz"] + rng.normal(0, 0.5, dsm.values.shape)
        _use_heights(
            site, scene, np.where(hall(dsm, record["dx"], record["dy"]), built, dsm.values)
        )
    return Planted(scenes[:3], (dsm.crs, x, y))


def overexpose(site: Site, scenes: list[str], percent: float, rng: Rng) -> Planted:
    def whitened(ortho: Raster) -> Raster:
        white = np.nanpercentile(ortho.values, 100 - percent)
        return replace(ortho, values=ortho.values.clip(max=white))

    return _change_orthos(site, scenes[0], [str(rng.choice(["left", "right"]))], whitened)


def displace_ortho(site: Site, scenes: list[str], metres: float, rng: Rng) -> Planted:
    move = Affine.translation(*_heading(metres, rng))
    return _change_orthos(
        site, scenes[0], _some_orthos(rng), lambda o: replace(o, transform=move * o.transform)
    )


def flip_ortho(site: Site, scenes: list[str], _: float, rng: Rng) -> Planted:
    axis = int(rng.integers(2))
    return _change_orthos(
        site, scenes[0], _some_orthos(rng), lambda o: replace(o, values=np.flip(o.values, axis))
    )


def brighten(site: Site, scenes: list[str], factor: float, rng: Rng) -> Planted:
    sides = list(site.scenes[scenes[0]].orthos)
    return _change_orthos(site, scenes[0], sides, lambda o: replace(o, values=o.values * factor))


def repeat(site: Site, scenes: list[str], metres: float, rng: Rng) -> Planted:
    """One DSM is listed again, 1 m higher and with noise of that deviation."""
    dsm = _dsm(site, scenes[0])
    again = replace(dsm, values=dsm.values + rng.normal(1, metres, dsm.values.shape))
    return Planted([scenes[0], *_use_dsm(site, scenes[0], again, "the_copy").scenes])


def copy_truth(site: Site, scenes: list[str], metres: float, rng: Rng) -> Planted:
    """One DSM is its own truth, with noise of that deviation."""
    truth = Raster.read(site.layout.aligned(scenes[0]))
    heights = truth.values + rng.normal(0, metres, truth.values.shape)
    return _use_dsm(site, scenes[0], replace(truth, values=heights))


def fill(site: Site, scenes: list[str], percent: float, rng: Rng) -> Planted:
    """That share of a DSM, in patches, holds -9999, -100, 0 or 255 with no tag."""
    dsm = _dsm(site, scenes[0])
    rows, columns = dsm.values.shape
    field = noise(rng, max(rows, columns), 16)[:rows, :columns]
    is_void = field < np.percentile(field, percent)
    filled = np.where(is_void, rng.choice([-9999, -100, 0, 255]), dsm.values)
    return _use_dsm(site, scenes[0], replace(dsm, values=filled, nodata=None))


def make_labels_independent(site: Site, rng: Rng) -> None:
    """Each error map becomes heavy-tailed noise in patches of 8 pixels, with its old voids."""
    for scene in site.scenes:
        errors = Raster.read(site.layout.errors(scene))
        rows, columns = errors.values.shape
        field = noise(rng, max(rows, columns), 8)[:rows, :columns]
        labels = np.sinh(1.5 * field) + 0 * errors.values
        replace(errors, values=labels).write(site.layout.errors(scene))
