"""What the workflow derives from the config while it is parsed."""

import json
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from delemera.config.dataset import HoldOut
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.core.records import digest, file_stamps
from delemera.core.text import listed, nearest
from delemera.inputs.scene_table import Scene, SceneTable, read_scene_table
from delemera.inputs.sources import find_tiles, is_file, with_sidecars
from delemera.simulation.demo import demo_table, lidar_tiles
from delemera.workflow.mended_copy import require_current


def demo_folder(settings: Settings) -> Path:
    """Give the folder of the demo's generated inputs."""
    return Path(settings.results) / "demo"


def load_table(settings: Settings) -> SceneTable:
    """Read the scene table that the settings name, or make the demo's."""
    if settings.scenes is None:
        return demo_table(demo_folder(settings), settings.demo.scenes)
    path = Path(settings.scenes)
    table = read_scene_table(path)
    # With no truth, a run would rate the DSMs and train nothing.
    for column in [] if table.site_of else table.ignored_columns:
        meant = nearest(column, ["truth", "error_map"], cutoff=0.8)
        if meant:
            cause = f"has nothing to train on, and its column `{column}` is unknown"
            raise InputError(path, cause, f"Did you mean `{meant}`? Otherwise remove the column.")
    return table


def _require_known(hold_out: HoldOut, table: SceneTable) -> None:
    for key, names, known in (
        ("sites", hold_out.sites, list(dict.fromkeys(table.site_of.values()))),
        ("scenes", hold_out.scenes, list(table.site_of)),
    ):
        unknown = [name for name in names if name not in known]
        if unknown:
            raise DelemeraError(
                f"`hold_out.{key}` names `{unknown[0]}`, and the table's {key} that train are "
                f"{', '.join(listed(known))}. Correct it. A name like 01_04 needs quotes."
            )
    left = [name for name, site in table.site_of.items() if site not in hold_out.sites]
    if hold_out and all(name in hold_out.scenes for name in left):
        raise DelemeraError("`hold_out` leaves no scene to train on. Hold out fewer.")


def _order(**arguments: object) -> str:
    """What a per-scene script is told of its row and its settings."""
    return json.dumps(arguments, sort_keys=True)


def _rasters_of(scene: Scene) -> Record:
    return {"dsm": asdict(scene.dsm), "orthos": scene.orthos, "bands": scene.bands}


class Project:
    """Each job's order holds just what its job uses, so that nothing else makes it rerun."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.is_demo = settings.scenes is None
        self.layout = Layout(Path(settings.results))
        if settings.scenes:
            require_current(Path(settings.scenes))
        self.table = load_table(settings)
        self.variants = {variant.name: variant for variant in settings.variants}
        _require_known(settings.hold_out, self.table)
        geoid = settings.reproject.geoid
        if geoid and not Path(geoid).is_file():
            raise DelemeraError(f"{geoid}: no such file. Correct `reproject.geoid`.")
        self._geoid = [geoid] if geoid else []

    @cached_property
    def _tiles(self) -> dict[str, list[str]]:
        if self.is_demo:
            return dict.fromkeys(self.table.sites, lidar_tiles(demo_folder(self._settings)))
        return {site: find_tiles(source.path) for site, source in self.table.sites.items()}

    def _files(self, stage: str, name: str) -> list[str]:
        if stage == "grid":
            return self._tiles[name]
        if stage == "predict":
            scene = self.table.without_truth[name]
            return [*scene.rasters, *filter(None, [scene.water])]
        scene = self.table.scenes[name]
        if stage == "accuracy":
            return list(filter(None, [scene.classes]))
        if stage == "align":
            return list(filter(None, [scene.water, scene.exclude]))
        return [*scene.rasters, *self._geoid]

    def inputs(self, stage: str, name: str) -> list[str]:
        """List the user's files that a stage reads for one site or scene.

        An absent file is left out, so that its job can skip the scene and say why. So is a path
        that Snakemake would take for a pattern. `stamps` follows both.
        """
        files = self._files(stage, name)
        if self.is_demo:
            return files
        return [file for file in files if is_file(file) and not set(file) & set("{}")]

    def stamps(self, stage: str, name: str) -> str | None:
        """Digest the sizes and times of a job's input files and their sidecars."""
        return None if self.is_demo else file_stamps(with_sidecars(self._files(stage, name)))

    def demo_files(self) -> list[str]:
        """List the input files that the demo generates."""
        if not self.is_demo:
            return []
        tiles = [tile for site in self.table.sites for tile in self._tiles[site]]
        return tiles + [f for scene in self.table.scenes for f in self._files("reproject", scene)]

    def training_files(self) -> list[str]:
        """List every file that the error maps are made from, absent ones too."""
        jobs = [("grid", site) for site in self.table.sites]
        jobs += [(stage, name) for name in self.table.scenes for stage in ("reproject", "align")]
        return sorted({file for job in jobs for file in self._files(*job)}.union(self._pair_files))

    @cached_property
    def _pair_files(self) -> list[str]:
        return sorted({file for pair in self.table.pairs.values() for file in pair.files})

    def pairs_order(self) -> Record:
        """Give the params of `gather_pairs`. It gets the rows' digest, and reads the table."""
        return {
            "rows": digest(sorted(map(repr, self.table.pairs.values()))),
            "largest_loose_side": self.table.largest_loose_side(self._settings.chips.size),
            "crs": self._settings.reproject.crs,
        }

    def pairs_stamps(self) -> str:
        """Digest the sizes and times of the ready-made pairs' files."""
        return file_stamps(with_sidecars(self._pair_files))

    def grid_order(self, site: str) -> str:
        """Give, as JSON, what gridding needs of a site and of the settings."""
        return _order(source=asdict(self.table.sites[site]), settings=asdict(self._settings.grid))

    def reproject_order(self, name: str) -> str:
        """Give, as JSON, what reprojection needs of a scene and of the settings."""
        scene = self.table.scenes[name]
        row = {"site": scene.site, **_rasters_of(scene)}
        return _order(row=row, settings=asdict(self._settings.reproject))

    def align_order(self, name: str) -> str:
        """Give, as JSON, what alignment needs of a scene and of the settings."""
        scene = self.table.scenes[name]
        return _order(
            water=scene.water,
            exclude=scene.exclude,
            known_shift=scene.known_shift,
            remove=scene.remove,
            settings=asdict(self._settings.align),
        )

    def ground_files(self, name: str) -> dict[str, str | None]:
        """Give a scene's land cover and masks, by column."""
        scene = self.table.scenes[name]
        return {"classes": scene.classes, "water": scene.water, "exclude": scene.exclude}

    def sparse_row(self, name: str) -> Record:
        """Give what the accuracy stage needs of a row whose truth proves too sparse to grid."""
        scene = self.table.scenes[name]
        return {
            "dsm": asdict(scene.dsm),
            "truth": asdict(self.table.sites[scene.site]),
            "known_shift": scene.known_shift,
            "geoid": self._settings.reproject.geoid,
            "reach": self._settings.align.max_shift,
        }

    def fuse_stamps(self) -> str:
        """Digest the sizes and times of the geoid, and of the files that `fuse` names."""
        named = [*self._settings.fuse.files.values(), *self._geoid]
        return file_stamps(with_sidecars([tile for path in named for tile in find_tiles(path)]))

    @cached_property
    def stacked(self) -> list[Scene]:
        """Every row that has a DSM of its own, with or without a truth."""
        scenes = self.table.scenes | self.table.without_truth
        return [scenes[name] for name in sorted(scenes)]

    def stack_rows(self, with_inputs: bool = False) -> str:
        """Digest what registration reads of the rows. `with_inputs` adds what a model reads."""
        rows = [(row.id, row.dsm, row.water, row.exclude, row.known_shift) for row in self.stacked]
        return digest(repr([self.stacked, self.table.filled_columns] if with_inputs else rows))

    def stack_stamps(self, with_inputs: bool = False) -> str:
        """Digest the sizes and times of the files in `stack_rows`."""
        files = [
            file
            for row in self.stacked
            for file in (*(row.rasters if with_inputs else [row.dsm.path]), row.water, row.exclude)
            if file
        ]
        return file_stamps(with_sidecars(files))

    def registration_hints(self) -> dict[str, Record]:
        """Give the `exclude` and the known shift of each training row that has either."""
        return {
            name: {"exclude": scene.exclude, "known_shift": scene.known_shift}
            for name, scene in sorted(self.table.scenes.items())
            if scene.exclude or scene.known_shift
        }

    def prediction_params(self, name: str) -> Record:
        """Give what prediction needs of a row without a truth."""
        scene = self.table.without_truth[name]
        row = {**_rasters_of(scene), "water": scene.water}
        return row | ({"pixel_size": scene.pixel_size} if scene.pixel_size else {})
