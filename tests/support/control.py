"""Smooth ground with exact heights everywhere, and control that is drawn from it."""

import numpy as np

from tests.support.files import NORTH, UTM, WEST, placed, write_tif

SIDE = 300


def land(east, south):
    """At metres east and south of the corner."""
    bumps = 1.5 * np.sin(east / 7 + np.cos(south / 9)) * np.cos(south / 8)
    return 100 + 12 * np.sin(east / 45) * np.cos(south / 38) + bumps


def write_dsm(path, offset=(0, 0, 0), noise=0.0, ground=land, crs=UTM, seed=0):
    """With pixels of 1 m. It lies `offset` east of, north of and above the truth."""
    south, east = np.indices((SIDE, SIDE)) + 0.5
    heights = ground(east - offset[0], south + offset[1]) + offset[2]
    heights += np.random.default_rng(seed).normal(0, noise, heights.shape)
    return write_tif(path, heights.astype("f4"), placed(1), crs, nodata=np.nan)


def at(east, south, ground=land):
    """Rows of x, y and z."""
    return np.column_stack([WEST + east, NORTH - south, ground(east, south)]).round(3)


def tracks(ground=land):
    south = np.arange(15, SIDE - 15, 0.7)
    lines = [at(start + 0.1 * south, south, ground) for start in range(20, 260, 40)]
    return np.vstack(lines)


def spots(count=30, ground=land):
    return at(*np.random.default_rng(1).uniform(25, SIDE - 25, (2, count)), ground)


def write_points(path, points, header="x,y,z"):
    np.savetxt(path, points, "%.9f", ",", header=header, comments="")
    return path
