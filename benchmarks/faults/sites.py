"""The generated towns and real sites in which faults are planted."""

from pathlib import Path

from delemera.inputs.scene_table import Scene, SceneTable, read_scene_table
from delemera.inputs.sources import Source
from delemera.simulation.demo import demo_table, lidar_tiles
from delemera.simulation.lidar import write_lidar
from delemera.simulation.stereo import write_scene
from delemera.simulation.town import make_town
from tests.support.sites import Site, of_table

TOWN_METRES = 192
TOWN_SCENES = 4


def town(folder: Path, seed: int) -> Site:
    table = demo_table(folder / "inputs", TOWN_SCENES)
    done = folder / "inputs" / "done"
    if not done.exists():
        made = make_town(TOWN_METRES, seed)
        write_lidar(made, seed, [Path(tile) for tile in lidar_tiles(folder / "inputs")])
        for index, scene in enumerate(table.scenes.values()):
            paths = {"dsm": scene.dsm.path, **scene.orthos, "planted": f"{scene.dsm.path}.json"}
            files = {name: Path(path) for name, path in paths.items()}
            write_scene(made, {"seed": seed, "fill_holes": False}, index, files)
        done.touch()
    return of_table(folder, table, chip_size=32)


def _fusions(name: str, folder: Path, truth: Path) -> SceneTable:
    scenes = [
        Scene(f"{name}_{recipe}", name, Source("dsm", str(folder / f"{recipe}.tif")))
        for recipe in ("median", "kmedians")
    ]
    return SceneTable({one.id: one for one in scenes}, {name: Source("truth", str(truth))})


def real(folder: Path, data: Path, name: str) -> Site:
    """`data` holds the folders san_fernando, explorer and mp1."""
    if name == "mp1":
        table = _fusions(name, data / "mp1", data / "mp1/lidar_dsm.tif")
    elif name == "explorer_fused":
        table = _fusions(name, data / "explorer/fused", data / "explorer/lidar_dsm.tif")
    elif name == "san_fernando_s2p":
        table = read_scene_table(data / "san_fernando/s2p.csv")
    else:
        table = read_scene_table(data / name / "sgm.csv")
    return of_table(folder / name, table)
