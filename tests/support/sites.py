"""A site taken through the data stages and `fix`'s rounds, without Snakemake."""

import csv
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from delemera.audit.findings import Finding
from delemera.audit.stage import audit_scenes
from delemera.config.loading import Config, resolve_settings
from delemera.config.settings import Settings
from delemera.core.files import Record, read_record
from delemera.core.layout import Layout, record_of
from delemera.geodata.align.stage import align_scene
from delemera.geodata.error_maps import map_errors
from delemera.geodata.reproject import reproject_scene
from delemera.geodata.truth import grid_site
from delemera.inputs.scene_table import Scene, SceneTable, read_scene_table
from delemera.inputs.sources import Source
from delemera.mending.draft import Draft
from delemera.mending.fix import Mending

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


def _write_table(site: Site) -> Path:
    rows = [
        {"id": one.id, "dsm": one.dsm.path, "truth": site.truths[one.site].path, "site": one.site}
        | {side: one.orthos.get(side) for side in ("left", "right")}
        | {"water": one.water, "exclude": one.exclude}
        for one in site.scenes.values()
    ]
    with (path := site.layout.root / "given.csv").open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def mend(site: Site, config: Config | None = None) -> tuple[Mending, Site]:
    """The stages run in this process, and the mended config and table are read from their files."""
    config = {"scenes": str(_write_table(site)), "results": str(site.layout.root), **(config or {})}
    settings = resolve_settings(config)
    draft = Draft.of(config, settings, read_scene_table(Path(config["scenes"])))
    mending = Mending(draft, site.audit(settings))
    mended = site.copy(site.layout.root.with_name(f"{site.layout.root.name}-mended"))

    def look(draft: Draft) -> Sequence[Finding]:
        table = read_scene_table(draft.table_path)
        mended.scenes, mended.truths = table.scenes, table.sites
        return mended.audit(draft.settings)

    mending.repeat(look)
    return mending, mended
