"""A site taken through the data stages without Snakemake, which would double their time."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from delemera.audit.findings import Finding
from delemera.audit.run import audit_scenes
from delemera.config.loading import resolve_settings
from delemera.config.settings import Settings
from delemera.core.files import Record, read_record
from delemera.core.layout import Layout, record_of
from delemera.demo.lidar import write_lidar
from delemera.demo.stereo import write_scene
from delemera.demo.table import demo_table, lidar_tiles
from delemera.demo.town import make_town
from delemera.geodata.align.scene import align_scene
from delemera.geodata.error_maps import map_errors
from delemera.geodata.reproject import reproject_scene
from delemera.geodata.truth import grid_site
from delemera.inputs.scene_table import Scene, SceneTable, read_scene_table
from delemera.inputs.sources import Source

TOWN_METRES, TOWN_SCENES = 192, 4
DEFAULTS = resolve_settings({"scenes": "unused"})


@dataclass
class Site:
    """Change `scenes` or `truths`, and `run` makes again whatever that outdates."""

    layout: Layout
    scenes: dict[str, Scene]
    truths: dict[str, Source]
    chip_size: int = 64
    _made: dict[Path, object] = field(default_factory=dict)

    def record(self, scene: str) -> Record:
        return read_record(record_of(self.layout.errors(scene)))

    def _is_outdated(self, output: Path, order: object) -> bool:
        key = output.relative_to(self.layout.root)
        before, self._made[key] = self._made.get(key), order
        return before != order

    def run(self, settings: Settings = DEFAULTS) -> Self:
        layout = self.layout
        for name, source in self.truths.items():
            if self._is_outdated(layout.truth(name), source):
                grid_site(layout, name, source, settings.grid, True)
        for one in self.scenes.values():
            truth = self.truths[one.site]
            if self._is_outdated(layout.surface(one.id), (one.dsm, one.orthos, truth)):
                reproject_scene(
                    layout, one.id, one.site, one.dsm, one.orthos, settings.reproject, False
                )
            # Alignment reads no ortho.
            order = replace(one, orthos={}), truth, settings.align
            if self._is_outdated(layout.errors(one.id), order):
                align_scene(
                    layout,
                    one.id,
                    one.water,
                    settings.align,
                    False,
                    exclude=one.exclude,
                    known_shift=one.known_shift,
                    remove=one.remove,
                )
                map_errors(layout, one.id)
        return self

    def audit(self, settings: Settings = DEFAULTS) -> tuple[Finding, ...]:
        self.run(settings)
        always_masks = all(variant.mask_water for variant in settings.variants)
        max_shift = settings.align.max_shift
        return audit_scenes(self.layout, list(self.scenes), always_masks, max_shift).findings

    def copy(self, folder: Path, scenes: Iterable[str] | None = None) -> Self:
        """By hard links, since every stage replaces its files whole."""
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.layout.root, folder, copy_function=os.link)
        return replace(
            self,
            layout=Layout(folder),
            scenes={name: self.scenes[name] for name in scenes or self.scenes},
            truths=dict(self.truths),
            _made=dict(self._made),
        )


def of_table(folder: Path, table: SceneTable, chip_size: int = 64) -> Site:
    return Site(Layout(folder / "results"), table.scenes, table.sites, chip_size).run()


def town(folder: Path, seed: int) -> Site:
    table = demo_table(folder / "inputs", TOWN_SCENES)
    if not (done := folder / "inputs" / "done").exists():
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
