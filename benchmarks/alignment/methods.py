"""Our align stage and xdem's methods, each giving a pose in the same terms."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from affine import Affine

from delemera.config.geodata import AlignSettings, GridSettings, ReprojectSettings
from delemera.core.layout import Layout
from delemera.geodata.align.stage import align_scene
from delemera.geodata.reproject import reproject_scene
from delemera.geodata.truth import grid_site
from delemera.inputs.sources import Source

if TYPE_CHECKING:
    import xdem

_MARGIN_METRES = 20
_SAMPLE = 100_000
_RIGID_SAMPLE = 30_000


@dataclass(frozen=True)
class Found:
    """`place` takes true ground to where the DSM has it. `tilt` is m/km east and north."""

    place: Affine
    tilt: tuple[float, float] = (0.0, 0.0)
    scale: float = 1.0

    @property
    def degrees(self) -> float:
        return math.degrees(math.atan2(self.place.d, self.place.a))


# Takes the truth, the DSM and a scratch folder. None is a refusal or a failure.
Method = Callable[[Path, Path, Path], Found | None]


@cache
def _gridded(truth: Path, folder: Path) -> Layout:
    layout = Layout(folder / str(hash(truth)))
    grid_site(layout, "site", Source("truth", str(truth)), GridSettings(), True)
    return layout


def ours(truth: Path, dsm: Path, folder: Path) -> Found | None:
    layout = _gridded(truth, folder)
    reproject_scene(layout, "a", "site", Source("dsm", str(dsm)), {}, ReprojectSettings(), True)
    found = align_scene(layout, "a", None, AlignSettings(), True)
    if found.status != "ok":
        return None
    place = Affine.rotation(found.rotation or 0, found.centre)
    place *= Affine.translation(found.dx, found.dy)
    return Found(place, (found.tilt_east or 0, found.tilt_north or 0), found.height_scale or 1)


def _opened(truth: Path, dsm: Path) -> tuple["xdem.DEM", "xdem.DEM"]:
    """The LiDAR is the reference: with the DSM as reference, xdem can miss by metres."""
    import xdem

    reference = xdem.DEM(str(truth))
    moving = xdem.DEM(str(dsm))
    if reference.crs != moving.crs:
        reference = reference.reproject(crs=moving.crs, res=reference.res)
    margins = _MARGIN_METRES * np.array([-1, -1, 1, 1])
    reference = reference.crop((moving.bounds + margins).tolist())
    return reference, moving.reproject(reference, silent=True)


def _pose(method: "xdem.coreg.AffineCoreg") -> Found:
    """xdem's matrix takes the DSM onto the reference, about a centroid."""
    forward = np.linalg.inv(method.to_matrix())
    x, y, _ = method.meta["outputs"]["affine"].get("centroid") or (0, 0, 0)
    place = Affine.translation(x, y) * Affine(*forward[:2, [0, 1, 3]].ravel())
    return Found(place * Affine.translation(-x, -y), tuple(1000 * forward[2, :2]))


@lru_cache(maxsize=2)
def _shifted(truth: Path, dsm: Path) -> tuple[Found, "xdem.DEM", "xdem.DEM"]:
    """Nuth and Kääb's shift, the reference, and the DSM moved onto it. Later steps share them."""
    import xdem

    reference, moving = _opened(truth, dsm)
    shift = xdem.coreg.NuthKaab(max_iterations=60, subsample=_SAMPLE)
    moved = shift.fit_and_apply(reference, moving, random_state=0)
    return _pose(shift), reference, moved


def nuth_kaab(truth: Path, dsm: Path, _: Path) -> Found:
    """Then a plane, and then a line against elevation, for the tilt and the scale."""
    import xdem

    shift, reference, moved = _shifted(truth, dsm)
    ramp = xdem.coreg.Deramp(1, subsample=_SAMPLE).fit(reference, moved, random_state=0)
    _, by_row, by_column, by_both = ramp.meta["outputs"]["fitorbin"]["fit_params"]
    eastwards = by_column + by_both * reference.height / 2
    southwards = by_row + by_both * reference.width / 2
    line = xdem.coreg.TerrainBias(
        "elevation", "fit", lambda h, gain, offset: gain * h + offset, subsample=_SAMPLE
    ).fit(reference, ramp.apply(moved), random_state=0)
    gain, _ = line.meta["outputs"]["fitorbin"]["fit_params"]
    tilt = -1000 * eastwards / reference.res[0], 1000 * southwards / reference.res[1]
    return replace(shift, tilt=tilt, scale=1 - gain)


def _after_the_shift(rigid: "xdem.coreg.AffineCoreg", truth: Path, dsm: Path) -> Found:
    """Alone, ICP and LZD follow less than half of a 6 m shift in a town."""
    shift, reference, moved = _shifted(truth, dsm)
    rest = _pose(rigid.fit(reference, moved, random_state=0))
    return replace(rest, place=shift.place * rest.place)


def then_icp(truth: Path, dsm: Path, _: Path) -> Found:
    import xdem

    return _after_the_shift(xdem.coreg.ICP(tolerance=1e-4, subsample=_RIGID_SAMPLE), truth, dsm)


def then_lzd(truth: Path, dsm: Path, _: Path) -> Found:
    import xdem

    lzd = xdem.coreg.LZD(fit_loss_func="soft_l1", tolerance=1e-3, subsample=_RIGID_SAMPLE)
    return _after_the_shift(lzd, truth, dsm)


def dh_minimize(truth: Path, dsm: Path, _: Path) -> Found:
    import xdem

    return _pose(xdem.coreg.DhMinimize(subsample=_SAMPLE).fit(*_opened(truth, dsm), random_state=0))


METHODS: dict[str, Method] = {
    "delemera": ours,
    "nuth_kaab": nuth_kaab,
    "then_icp": then_icp,
    "then_lzd": then_lzd,
    "dh_minimize": dh_minimize,
}
