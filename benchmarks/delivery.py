"""A real fusion, placed on sparse control that is drawn from its LiDAR, and its holes filled.

python -m benchmarks.delivery TABLE [--xdem]

Each of 20 trials moves the fusion by up to 10 m each way, and draws new control. One point in 20
is an outlier, from cloud or canopy. A miss is measured from where the whole LiDAR puts the fusion.
Holes are discs 1 to 10 m wide. Their errors are from the LiDAR, beside GDAL's `fillnodata`.
"""

import argparse
import json
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rasterio
from rasterio.fill import fillnodata

import delemera
from benchmarks.surface import Figures, band_on, rows_of
from delemera.geodata.align.resample import block_means
from delemera.geodata.align.to_control import place_on
from delemera.geodata.control import Control
from delemera.geodata.crs.ground import window_around
from delemera.geodata.raster.geotiff import read_padded
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.raster.warp import held
from delemera.geodata.records import Placement

_TRIALS = 20
Draw = Callable[[np.ndarray, Grid, np.random.Generator], Control]
Fitter = Callable[[np.ndarray, Grid, Control], Placement]


def _read(path: Path | str, band: int = 1) -> tuple[np.ndarray, Grid]:
    with rasterio.open(path) as raster:
        return raster.read(band, masked=True).astype(np.float32).filled(np.nan), Grid.of(raster)


def _points(lidar: np.ndarray, grid: Grid, places: np.ndarray, rng: np.random.Generator) -> Control:
    """`places` are columns and rows, as (2, point). Their heights have 0.1 m of noise."""
    columns, rows = places.astype(int).clip(0, [[grid.width - 1], [grid.height - 1]])
    z = lidar[rows, columns] + rng.normal(0, 0.1, len(rows))
    wild = rng.permutation(len(z))[: round(0.05 * len(z))]
    z[wild] += np.where(wild % 2, rng.uniform(2, 25, len(wild)), rng.uniform(100, 2000, len(wild)))
    return Control("", grid.crs, None, *apply(grid.transform, *places), z).only(np.isfinite(z))


def tracks(lidar: np.ndarray, grid: Grid, rng: np.random.Generator) -> Control:
    """Six lines from north to south, with a point every 0.7 m."""
    rows = np.arange(0, grid.height, 0.7 / grid.transform.a)
    lines = [
        [start * grid.width + lean * (rows - grid.height / 2), rows]
        for start, lean in zip(rng.uniform(0.06, 0.94, 6), [0.1, -0.1] * 3, strict=True)
    ]
    return _points(lidar, grid, np.hstack(lines), rng)


def thirty_points(lidar: np.ndarray, grid: Grid, rng: np.random.Generator) -> Control:
    return _points(lidar, grid, rng.random((2, 30)) * [[grid.width], [grid.height]], rng)


def dem(lidar: np.ndarray, grid: Grid, rng: np.random.Generator) -> Control:
    """Means over 30 m, with 0.5 m of noise."""
    side = round(30 / grid.transform.a)
    left, top = rng.integers(side, size=2)
    means = block_means(lidar[top:, left:], side)
    rows, columns = np.nonzero(np.isfinite(means))
    x, y = apply(grid.transform, left + side * (columns + 0.5), top + side * (rows + 0.5))
    z = means[rows, columns] + rng.normal(0, 0.5, len(rows))
    return Control("", grid.crs, None, x, y, z, (side * grid.transform.a,) * 2)


def ours(heights: np.ndarray, grid: Grid, control: Control) -> Placement:
    return place_on(held(heights, grid), control, 20).placement


def by_xdem(method: str) -> Fitter:
    """Its user drops the returns from cloud first."""
    import geopandas  # type: ignore[import-untyped]
    import xdem

    def fit(heights: np.ndarray, grid: Grid, control: Control) -> Placement:
        control = control.only(control.z < np.median(control.z) + 80)
        places = geopandas.points_from_xy(control.x, control.y)
        points = geopandas.GeoDataFrame({"z": control.z}, geometry=places, crs=grid.crs)
        dsm = xdem.DEM.from_array(np.ma.masked_invalid(heights), grid.transform, grid.crs, -9999)
        options = {"max_iterations": 60} if method == "NuthKaab" else {}
        fitted = getattr(xdem.coreg, method)(**options).fit(points, dsm, z_name="z", random_state=0)
        dx, dy, dz = -fitted.to_matrix()[:3, 3]
        return Placement(dx, dy, dz, np.nan, np.nan, len(control))

    return fit


def placing(fused: Path, lidar: str, true: np.ndarray, draw: Draw, fit: Fitter) -> Figures:
    heights, grid = _read(fused)
    with rasterio.open(lidar) as raster:
        survey = Grid.of(raster)
        window = window_around(survey, grid)
        under = read_padded(raster, window), survey.part(window)
        under[0][under[0] == raster.nodata] = np.nan
    misses, doubts = [], []
    for trial in range(_TRIALS):
        rng = np.random.default_rng(trial)
        dx, dy, dz = planted = rng.uniform(-10, 10, 3)
        moved = grid.moved(dx, dy)
        found = fit(heights + dz, moved, draw(*under, rng).within(moved))
        miss = np.array([found.dx, found.dy, found.dz]) - planted - true
        misses.append([np.hypot(*miss[:2]), abs(miss[2])])
        doubts.append([found.shift_uncertainty, found.level_uncertainty])
    missed, stated = np.array(misses), np.array(doubts, float)
    return {
        "within_limits": (missed <= [0.5, 0.15]).all(axis=1).sum(),
        "median_shift_miss": np.median(missed[:, 0]),
        "median_level_miss": np.median(missed[:, 1]),
        "shifts_fitted": np.isfinite(stated[:, 0]).sum(),
        "shift_uncertainty_held": (missed <= stated)[:, 0].sum(),
        "level_uncertainty_held": (missed <= stated)[:, 1].sum(),
        "median_level_uncertainty": np.median(stated[:, 1]),
    }


def filling(fused: Path, lidar: str) -> Figures:
    from delemera.prediction.filling import fill_holes

    (heights, grid), (bounds, _) = _read(fused), _read(fused, 3)
    truth = band_on(lidar, fused)
    truth += np.nanmedian(heights - truth)
    rng = np.random.default_rng(0)
    rows, columns = np.indices(grid.shape) * grid.transform.a
    # One hole in each square of 20 m.
    width = rng.uniform(1, 10, (int(rows.max()) // 20 + 1, int(columns.max()) // 20 + 1))
    widths = width[(rows // 20).astype(int), (columns // 20).astype(int)]
    is_hole = (np.hypot(rows % 20 - 10, columns % 20 - 10) < widths / 2) & np.isfinite(heights)
    heights[is_hole] = bounds[is_hole] = np.nan
    theirs = fillnodata(heights.copy(), np.isfinite(heights), 100)
    fill_holes(heights, bounds, round(10 / grid.transform.a))
    scored = is_hole & np.isfinite(heights + truth)
    errors = np.abs(heights - truth)[scored]
    return {
        "filled": np.isfinite(heights[is_hole]).mean(),
        "mae": errors.mean(),
        "gdal_mae": np.abs(theirs - truth)[scored].mean(),
        "bound_held": (errors <= bounds[scored]).mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--xdem", action="store_true", help="run xdem in our place")
    parser.add_argument("--fused", type=Path, help="the table's fusion, if it is made already")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    lidar = rows_of(arguments.scenes.absolute())[0]["truth"]
    fitters: dict[str, Fitter] = {"ours": ours}
    if arguments.xdem:
        fitters = {method: by_xdem(method) for method in ("NuthKaab", "DhMinimize")}
    with tempfile.TemporaryDirectory() as folder:
        fused = arguments.fused or Path(folder, "fused.tif")
        if not arguments.fused:
            delemera.fuse("base", arguments.scenes, fused)
        (whole,) = delemera.accuracy([fused], Path(folder, "accuracy"), truth=lidar)
        true = np.array([whole.dx, whole.dy, whole.dz])
        found = {
            f"{name}_{draw.__name__}": placing(fused, lidar, true, draw, fit)
            for name, fit in fitters.items()
            for draw in ([tracks] if arguments.xdem else [tracks, thirty_points, dem])
        }
        if not arguments.xdem:
            found["filling"] = filling(fused, lidar)
    rounded = {name: {k: round(float(v), 3) for k, v in f.items()} for name, f in found.items()}
    print(json.dumps(rounded, indent=2))


if __name__ == "__main__":
    main()
