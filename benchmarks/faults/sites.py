"""A site taken through the data stages without Snakemake, which would double their time."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from delemera.audit.run import audit_scenes
from delemera.config.loading import resolve_config
from delemera.core.files import Record, read_record
from delemera.core.layout import Layout, record_of
from delemera.core.records import as_json
from delemera.dataset.chips import cut_chips
from delemera.dataset.normalize import fit_variant
from delemera.demo.lidar import write_lidar
from delemera.demo.stereo import write_scene
from delemera.demo.table import demo_table, lidar_tiles
from delemera.demo.town import make_town
from delemera.geodata.align.scene import align_scene
from delemera.geodata.error_maps import map_errors
from delemera.geodata.reproject import reproject_scene
from delemera.geodata.truth import grid_site
from delemera.inputs.scene_table import Scene, read_scene_table
from delemera.inputs.sources import Source

TOWN_METRES, TOWN_SCENES = 192, 4
_DEFAULTS = resolve_config({"scenes": "unused"})


@dataclass(frozen=True)
class Site:
    layout: Layout
    scenes: dict[str, Scene]
    chip_size: int

    def record(self, scene: str) -> Record:
        return read_record(record_of(self.layout.errors(scene)))

    def add_truth(self, name: str, source: Source) -> None:
        grid_site(self.layout, name, source, _DEFAULTS["grid"], True)

    def add_scene(self, scene: Scene) -> None:
        layout, self.scenes[scene.id] = self.layout, scene
        reproject_scene(
            layout, scene.id, scene.site, scene.dsm, scene.orthos, _DEFAULTS["reproject"], False
        )
        align_scene(layout, scene.id, scene.water, _DEFAULTS["align"], False)
        map_errors(layout, scene.id)

    def audit(self, always_masks: bool = False) -> list[Record]:
        return list(as_json(audit_scenes(self.layout, list(self.scenes), always_masks))["findings"])

    def prepare_training(self, config: Record) -> None:
        settings = config["chips"] | {"size": self.chip_size}
        cut_chips(self.layout, list(self.scenes), settings, config["seed"])
        for variant in config["variants"]:
            fit_variant(self.layout, variant)

    def copy(self, folder: Path) -> Self:
        """By hard links, since every stage replaces its files whole."""
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.layout.root, folder, copy_function=os.link)
        return replace(self, layout=Layout(folder), scenes=dict(self.scenes))


def _is_built(site: Site) -> bool:
    return all(record_of(site.layout.errors(scene)).exists() for scene in site.scenes)


def _built(site: Site, truths: dict[str, Source]) -> Site:
    for name, source in truths.items():
        site.add_truth(name, source)
    for scene in list(site.scenes.values()):
        site.add_scene(scene)
    return site


def town(folder: Path, seed: int) -> Site:
    table = demo_table(folder / "inputs", TOWN_SCENES)
    site = Site(Layout(folder / "results"), table.scenes, 32)
    if _is_built(site):
        return site
    made = make_town(TOWN_METRES, seed)
    write_lidar(made, seed, [Path(tile) for tile in lidar_tiles(folder / "inputs")])
    for index, scene in enumerate(table.scenes.values()):
        paths = {"dsm": scene.dsm.path, **scene.orthos, "planted": f"{scene.dsm.path}.json"}
        files = {name: Path(path) for name, path in paths.items()}
        write_scene(made, {"seed": seed, "fill_holes": False}, index, files)
    return _built(site, table.sites)


def san_fernando(folder: Path, table_path: Path) -> Site:
    table = read_scene_table(table_path)
    site = Site(Layout(folder / "results"), table.scenes, 64)
    return site if _is_built(site) else _built(site, table.sites)
