"""The town's LiDAR survey, as LAZ tiles in Lambert-93."""

from pathlib import Path

import laspy
import numpy as np
from pyproj import CRS

from delemera.core.files import atomic
from delemera.geodata.crs.ground import convert
from delemera.simulation import town as towns
from delemera.simulation.landscape import CELL, GROUND, TREE, Scenery

_SPACING = 0.3
_HIGH_NOISE_CLASS = 18


def _returns(town: Scenery, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Give each return's metres east and south of the town's corner, its height and its class."""
    extent = len(town.heights) * CELL
    lattice = np.arange(_SPACING, extent - _SPACING, _SPACING)
    east, south = (
        axis.ravel() + rng.uniform(-0.1, 0.1, axis.size) for axis in np.meshgrid(lattice, lattice)
    )
    pixel = (south / CELL).astype(int), (east / CELL).astype(int)
    z = town.heights[pixel].astype(np.float64)
    classes = town.cover[pixel]
    # Some pulses go on through a crown to the ground, and a few come back from birds.
    under = np.flatnonzero((classes == TREE) & (rng.random(len(z)) < 0.3))
    birds = rng.choice(len(z), 20, replace=False)
    index = np.concatenate([np.arange(len(z)), under, birds])
    z = np.concatenate([z, town.terrain[pixel][under], z[birds] + rng.uniform(80, 300, len(birds))])
    extra = [np.full(len(under), GROUND), np.full(len(birds), _HIGH_NOISE_CLASS)]
    z += rng.normal(0, 0.03, len(z))  # Ranging noise, in metres.
    return east[index], south[index], z, np.concatenate([classes, *extra]).astype(np.uint8)


def write_lidar(town: Scenery, seed: int, tiles: list[Path]) -> None:
    """Survey the town, and write its four quarters to these `tiles`."""
    east, south, z, classes = _returns(town, np.random.default_rng([seed, 1]))
    crs = CRS("EPSG:2154")  # Not the DSMs' CRS.
    x, y = convert(CRS(towns.CRS), crs, towns.WEST + east, towns.NORTH - south)
    quarter = 2 * (y > np.median(y)) + (x > np.median(x))
    for number, path in enumerate(tiles):
        header = laspy.LasHeader(version="1.4", point_format=6)
        header.scales = np.full(3, 0.001)
        header.offsets = np.floor([x.min(), y.min(), 0])
        header.add_crs(crs)
        tile = laspy.LasData(header)
        inside = quarter == number
        tile.x = x[inside]
        tile.y = y[inside]
        tile.z = z[inside]
        tile.classification = classes[inside]
        with atomic(path) as partial, partial.open("wb") as stream:
            tile.write(stream, do_compress=True)
