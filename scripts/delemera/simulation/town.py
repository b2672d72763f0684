"""The demo's town: one landscape, which its LiDAR and all its images see alike."""

from dataclasses import replace

import numpy as np

from delemera.simulation.landscape import CELL, Kind, Landscape, Scenery

MARGIN = 30.0
DATUM_METRES = 60.0
# The town's top-left corner, in WGS84 / UTM zone 31N.
CRS = "EPSG:32631"
WEST = 655_000.0
NORTH = 4_915_000.0
_TOWN = Kind(
    built=(0.35, 0.35),
    half_sides=(3.5, 10),
    storeys=(1.2, 3.6),
    towers=0.05,
    wooded=(0.16, 0.16),
    hills=(1.5, 1.5),
    tower_storeys=(6, 12),
    river=1.0,
    texture=(0.035, 0.035),
)


def make_town(size: float, seed: int) -> Scenery:
    """Make a square of `size` metres, with a `MARGIN` around it."""
    side = round((size + 2 * MARGIN) / CELL)
    town = Landscape(_TOWN, side, CELL, np.random.default_rng([seed, 0])).whole()
    return replace(town, terrain=town.terrain + DATUM_METRES, heights=town.heights + DATUM_METRES)
