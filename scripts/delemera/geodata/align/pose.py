"""Where a DSM lies against the truth."""

import math
from dataclasses import dataclass, replace

import numpy as np
from affine import Affine

from delemera.geodata.crs.ground import metres_per_unit, true_ground
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.records import SceneRecord


@dataclass(frozen=True)
class Pose:
    """What turns the truth into the DSM, about a scene's centre.

    The shift is in metres, the rotation in radians anticlockwise, and the tilts in metres a metre.
    A height h of the truth becomes `scale * h + offset` at the centre.
    """

    dx: float = 0.0
    dy: float = 0.0
    rotation: float = 0.0
    offset: float = 0.0
    tilt_east: float = 0.0
    tilt_north: float = 0.0
    scale: float = 1.0

    def distance(self, other: "Pose") -> float:
        """Measure the metres between two poses' shifts."""
        return math.hypot(self.dx - other.dx, self.dy - other.dy)

    @property
    def reach(self) -> float:
        """The larger of the shift's two parts, in metres."""
        return max(abs(self.dx), abs(self.dy))


def _chained(*transforms: Affine) -> Affine:
    """Compose transforms, the last first. affine's own operator differs between its versions."""
    product = np.eye(3)
    for t in transforms:
        product = product @ [[t.a, t.b, t.c], [t.d, t.e, t.f], [0, 0, 1]]
    return Affine(*product[:2].ravel().tolist())


class MetricGrid:
    """A scene's north-up grid, in metres east and north of a centre in its CRS."""

    def __init__(self, grid: Grid, centre: tuple[float, float]) -> None:
        self.centre = centre
        east, north = metres_per_unit(grid.crs, *grid.centre)
        self._to_metres = Affine(east, 0, -east * centre[0], 0, north, -north * centre[1])

    def metres(self, part: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Give the metres east of the centre for each column, and north of it for each row."""
        transform = _chained(self._to_metres, part.transform)
        east = apply(transform, np.arange(part.width) + 0.5, 0)[0]
        north = apply(transform, 0, np.arange(part.height) + 0.5)[1]
        return east.astype(np.float32), north.astype(np.float32)

    def ground(self, part: Grid, pose: Pose) -> Grid:
        """Place these pixels of a DSM where they really are, by undoing its shift and rotation."""
        unturned = Affine.rotation(-math.degrees(pose.rotation))
        back = Affine.translation(-pose.dx, -pose.dy)
        to_metres = self._to_metres
        transform = _chained(~to_metres, back, unturned, to_metres, part.transform)
        return replace(part, transform=transform)


def labelled_ground(scene: SceneRecord, grid: Grid) -> Grid:
    """Place a scene's grid on the ground that its labels come from."""
    if scene.rotation is None or "rotation" not in scene.removed:
        return true_ground(grid, scene.dx, scene.dy)
    east, north = scene.centre
    pose = Pose(scene.dx, scene.dy, math.radians(scene.rotation))
    return MetricGrid(grid, (east, north)).ground(grid, pose)
