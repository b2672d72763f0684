"""A copy of a project's config, scene table and excluded ground, which patches change."""

import copy
import csv
import io
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import yaml

from delemera.audit.findings import Outline, Patch, VariantChange
from delemera.config import CONFIG_FOLDER
from delemera.config.loading import Config, merge, read_config_file, resolve_settings
from delemera.config.settings import Settings
from delemera.core.files import scratch_folder, write_text
from delemera.core.layout import Layout
from delemera.core.records import digest
from delemera.dataset.bands import column_of
from delemera.geodata.masks import open_mask
from delemera.geodata.raster.geotiff import grid_of
from delemera.geodata.raster.grid import Grid
from delemera.geodata.records import SceneRecord
from delemera.geodata.unreached import lidar_reach
from delemera.inputs.scene_table import SceneTable, is_path_column, located_rows
from delemera.workflow.mended_copy import write_copy

Polygon = list[Outline]


def _already_excluded(layout: Layout, scene: str, path: str, max_shift: float) -> Iterator[Polygon]:
    """The user's mask or polygons, over the scene and all of its LiDAR."""
    record = SceneRecord.read(layout, scene)
    grid = grid_of(layout.surface(scene))
    reach = max_shift + math.hypot(record.dx, record.dy)
    reach += lidar_reach(grid, grid_of(layout.truth(record.site)))
    as_given = Grid.from_record(record.dsm.grid)
    with (
        scratch_folder(layout.fix() / "exclude") as scratch,
        open_mask(path, "exclude", grid, as_given, reach, scratch / "mask.tif") as mask,
    ):
        for rings in mask.rings_in_degrees():
            yield [tuple(map(tuple, ring.round(8).tolist())) for ring in rings]


def write_exclusions(
    layout: Layout, scene: str, outlines: tuple[Outline, ...], own: str | None, max_shift: float
) -> Path:
    """Write a scene's `outlines` and the user's `own` excluded ground as one GeoJSON file.

    It is named by its content and never replaced, since a table that a user kept may name it.
    """
    polygons = [[outline] for outline in outlines]
    if own:
        polygons += _already_excluded(layout, scene, own, max_shift)
    shapes = [{"type": "Polygon", "coordinates": rings} for rings in polygons]
    features = [{"type": "Feature", "properties": {}, "geometry": shape} for shape in shapes]
    collection = {"type": "FeatureCollection", "features": features}
    path = layout.fix() / "exclude" / f"{scene}.{digest(collection)[:8]}.geojson"
    if not path.exists():
        write_text(path, json.dumps(collection))
    return path


TableRow = dict[str, str]
_HEADER = "# Written by `delemera fix`. summary.json lists what differs from the original.\n"


class RefusedError(Exception):
    """A patch that would undo something the user chose. The message says what."""


def _rows(settings: Settings, table: SceneTable) -> list[TableRow]:
    if settings.scenes is not None:
        rows = located_rows(Path(settings.scenes))
    else:
        rows = []
        for scene in table.scenes.values():
            files = {"dsm": scene.dsm.path, "truth": table.sites[scene.site].path, **scene.orthos}
            rows.append({"id": scene.id} | {k: str(Path(v).absolute()) for k, v in files.items()})
    # A site's default name may come from its truth's path, which is spelt differently here.
    for row in rows:
        if row["id"] in table.scenes:
            row["site"] = table.scenes[row["id"]].site
    return rows


def _step_name(step: str | Mapping[str, object]) -> object:
    return step if isinstance(step, str) else step["use"]


@dataclass
class Draft:
    """`config` is as the user typed it, so that the mended file stays as short as theirs.

    `sources` are the project's config files and table.
    """

    layout: Layout
    config: Config
    rows: list[TableRow]
    sources: list[Path] = field(default_factory=list)
    outlines: dict[str, tuple[Outline, ...]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, config: Config, settings: Settings, table: SceneTable, files: Sequence[Path] = ()
    ) -> Self:
        """Copy a project, with its own table and results under `results/fix`."""
        layout = Layout(Path(settings.results))
        if settings.scenes is None:
            config = merge(read_config_file(CONFIG_FOLDER / "config.yaml"), config)
        sources = [*files, *map(Path, filter(None, [settings.scenes]))]
        draft = cls(layout, copy.deepcopy(config), _rows(settings, table), sources)
        draft.config |= {"scenes": str(draft.table_path), "results": str(draft.results.root)}
        return draft

    @property
    def config_path(self) -> Path:
        return self.layout.fix() / "config.yaml"

    @property
    def table_path(self) -> Path:
        return self.layout.fix() / "scenes.csv"

    @property
    def results(self) -> Layout:
        """The copy's own results, so that running it replaces nothing of the user's."""
        return Layout(self.layout.fix() / "results")

    @property
    def settings(self) -> Settings:
        return resolve_settings(self.config, str(self.config_path))

    def patched(self, patch: Patch) -> Self:
        """Give a copy with the patch applied. Raises RefusedError."""
        draft = copy.deepcopy(self)
        for key, value in patch.settings.items():
            draft._set(key, value)
        for change in patch.variants:
            draft._change_variants(change)
        for row in draft.rows:
            for column, text in patch.cells.get(row["id"], {}).items():
                draft._set_cell(row, column, text)
        for scene, outlines in patch.exclude.items():
            draft.outlines[scene] = tuple(dict.fromkeys(draft.outlines.get(scene, ()) + outlines))
        draft._drop_rows(patch.drop_rows)
        return draft

    def _set(self, key: str, value: object) -> None:
        *sections, last = key.split(".")
        place = self.config
        for section in sections:
            place[section] = place.get(section) or {}
            place = place[section]
        place[last] = value

    def _change_variants(self, change: VariantChange) -> None:
        resolved = self.settings.variants
        typed = list(self.config.get("variants") or [variant.name for variant in resolved])
        for index, variant in enumerate(resolved):
            is_named = change.variant in (None, variant.name)
            if not is_named or change.only_if_normalize not in (None, variant.normalize):
                continue
            entry = typed[index]
            given: Config = {"name": entry} if isinstance(entry, str) else entry
            edits: Config = {k: v for k, v in change.settings.items() if getattr(variant, k) != v}
            steps = given.get("steps") or []
            kept = [s for s in steps if _step_name(s) not in change.drop_steps]
            if kept != steps:
                edits["steps"] = kept
            inputs = list(variant.inputs or ())
            read = [n for n in inputs if column_of(n) not in change.drop_inputs]
            if read != inputs:
                edits["inputs"] = read
            if edits:
                typed[index] = given | edits
                self.config["variants"] = typed

    def _set_cell(self, row: TableRow, column: str, text: str) -> None:
        rows = [row]
        if column.startswith("truth_"):  # It holds for the site, whose rows must agree.
            site = [other for other in self.rows if other.get("site") == row.get("site")]
            rows += [other for other in site if column in other]
        for candidate in rows:
            if column.endswith("_nodata") and candidate.get(column, text) != text:
                held = f"{candidate[column]} for {candidate['id']}"
                raise RefusedError(f"`{column}` already holds {held}")
            if text:
                candidate[column] = text
            else:
                candidate.pop(column, None)

    def _drop_rows(self, scenes: Sequence[str]) -> None:
        held_out = (self.config.get("hold_out") or {}).get("scenes") or ()
        named = [scene for scene in scenes if scene in map(str, held_out)]
        if named:
            raise RefusedError(f"`hold_out.scenes` names {named[0]}")
        sites = list(map(str, (self.config.get("hold_out") or {}).get("sites") or ()))
        for row in self.rows:
            if row["id"] in scenes and row.get("site") in sites:
                raise RefusedError(f"`hold_out.sites` names {row['site']}, the site of {row['id']}")
        self.rows = [row for row in self.rows if row["id"] not in scenes]
        if not any(row.keys() & {"truth", "error_map"} for row in self.rows):
            raise RefusedError("no row would be left to train on")

    def _movable(self, path: str) -> str:
        """From the table's folder, if both are in the project, so that the project can move."""
        file = Path(path).parent.resolve() / Path(path).name
        folder = self.table_path.parent.resolve()
        is_inside = file.is_relative_to(Path.cwd()) and folder.is_relative_to(Path.cwd())
        return os.path.relpath(file, folder) if is_inside else path

    def write(self) -> None:
        """Write the copy's config, table and excluded ground."""
        rows = copy.deepcopy(self.rows)
        max_shift = self.settings.align.max_shift
        for row in rows:
            outlines = self.outlines.get(row["id"])
            if outlines:
                own = row.get("exclude")
                written = write_exclusions(self.layout, row["id"], outlines, own, max_shift)
                row["exclude"] = os.fspath(written.absolute())
            for column in filter(is_path_column, row):
                row[column] = self._movable(row[column])
        # Not `write_table`: its guard for spreadsheets would change an id, or a cell of -9999.
        columns = [column for column in dict.fromkeys(c for row in rows for c in row) if column]
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        config = yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True)
        files = {self.table_path: text.getvalue(), self.config_path: _HEADER + config}
        write_copy(files, self.sources)
        # The copy's ground and pairs stay in the splits that they had.
        for kept in (Layout.block_sizes, Layout.pair_groups):
            if kept(self.layout).exists():
                write_text(kept(self.results), kept(self.layout).read_text(encoding="utf-8"))
