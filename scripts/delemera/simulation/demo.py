"""The demo's scene table, known before any of its files exist."""

from pathlib import Path

from delemera.inputs.scene_table import Scene, SceneTable
from delemera.inputs.sources import Source

SITE = "town"


def lidar_tiles(folder: Path) -> list[str]:
    """List the paths of the demo's four LAZ tiles."""
    return [str(folder / "lidar" / f"tile_{number}.laz") for number in range(4)]


def demo_table(folder: Path, count: int) -> SceneTable:
    """Make the table of `count` stereo scenes, with their orthos, over the town's LiDAR."""
    table = SceneTable(sites={SITE: Source("truth", str(folder / "lidar"))})
    for name in (f"pair_{index:02d}" for index in range(count)):
        orthos = {side: str(folder / f"{name}_{side}.tif") for side in ("left", "right")}
        dsm = Source("dsm", str(folder / f"{name}_dsm.tif"))
        table.scenes[name] = Scene(name, SITE, dsm, orthos)
    return table
