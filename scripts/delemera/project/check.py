"""The table that `check` prints, and its list of problems."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pyproj import CRS

from delemera.config.settings import Settings
from delemera.core.errors import InputError, list_problems
from delemera.core.files import write_text
from delemera.core.spelling import PREDICTION_COLUMN, band_column
from delemera.core.text import listed
from delemera.core.warnings import warning_lines
from delemera.geodata.crs import scene_grid
from delemera.geodata.crs.ground import true_ground
from delemera.geodata.masks import open_water
from delemera.geodata.pairs.records import pair_warnings
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import GLANCE, open_heights
from delemera.geodata.raster.layers import ortho_warnings
from delemera.geodata.raster.rasters import Image, open_image, opened
from delemera.inputs.scene_table import Scene, SceneTable
from delemera.project import forecast, inputs
from delemera.project.forecast import Forecast, SceneGround, Workload
from delemera.project.inputs import InputSummary, PairsSummary
from delemera.targets.kinds import TARGETS

logger = logging.getLogger(__name__)
_COLUMNS = ("input", "CRS", "heights", "voids", "density", "overlap", "chips", "state")
_MOST_PROBLEMS = 200
# A line of the printed table, by column.
CheckRow = dict[str, str]


class Check:
    """A glance at every input: the printed table's rows, the problems, and the outlook."""

    def __init__(self, settings: Settings, table: SceneTable) -> None:
        self._settings = settings
        self._forced = scene_grid.forced_crs(settings.reproject.crs)
        self.rows: list[CheckRow] = []
        self.problems: list[str] = []
        self.warnings = list(table.warnings)
        self.outlook: list[str] = []
        self.workload = Workload()
        self._placed: list[tuple[CheckRow, SceneGround]] = []
        # For each `band_NAME` column, the first file seen and how many channels it has.
        self._channels: dict[str, tuple[Path, int]] = {}
        self._orthos_by_range: dict[str, list[str]] = {}
        truths: dict[str, InputSummary] = {}
        for site, source in table.sites.items():
            self.rows.append(row := {"input": f"truth {site}", "state": "ok"})
            with self._noting_problems(row):
                truths[site] = truth = self._note(row, inputs.look_at_truth(source))
                self.workload.points += truth.points
                self.workload.truth_pixels += sum(g.width * g.height for g in truth.footprints)
        for scene in table.scenes.values():
            self._look_at_scene(scene, truths.get(scene.site))
        pairs = inputs.look_at_pairs(table, settings)
        self._look_at_pairs(pairs)
        training = [*table.scenes.values(), *(pair.scene for pair in table.pairs.values())]
        trained_with = {side for scene in training for side in scene.orthos}
        if not any(TARGETS[variant.target].needs_orthos for variant in settings.variants):
            trained_with = set()
        for scene in table.without_truth.values():
            self._look_at_scene(scene, None)
            missing = sorted(trained_with - scene.orthos.keys())
            if missing:
                cause = "lacks an ortho that the models will be trained with"
                remedy = f"Give `{'` and `'.join(missing)}` on its row."
                self._fail(self.rows[-1], InputError(scene.dsm.path, cause, remedy))
        self._compare_orthos()
        self._look_ahead(pairs)

    def _note(self, row: CheckRow, seen: InputSummary) -> InputSummary:
        row |= seen.columns
        self.warnings += seen.warnings
        return seen

    def _fail(self, row: CheckRow, error: InputError) -> None:
        row["state"] = "PROBLEM"
        self.problems.append(f"{row['input']}: {error}")

    @contextmanager
    def _noting_problems(self, row: CheckRow) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._fail(row, error)

    def _look_at_pairs(self, pairs: PairsSummary) -> None:
        for pair in pairs.on_ground:
            try:
                errors = inputs.look_at_error_map(pair)
            except InputError as error:
                self.rows.append(row := {"input": f"pair {pair.scene.id}"})
                self._fail(row, error)
            else:
                self.warnings += errors.warnings
                site = pair.scene.site or pair.scene.id
                self._look_at_scene(replace(pair.scene, site=site), errors)
        if pairs.loose or pairs.problems:
            self.rows.append(pairs.row())
        self.problems += pairs.problems + pairs.band_problems()
        self.warnings += pair_warnings(pairs.loose, self._settings.variants)
        self.workload.loose_pairs = len(pairs.loose)

    def _look_at_scene(self, scene: Scene, truth: InputSummary | None) -> None:
        state = "ok" if truth else "no truth" if scene.site else "to predict"
        self.rows.append(row := {"input": f"dsm {scene.id}", "state": state})
        grid = None
        tagged = None
        with self._noting_problems(row):
            with open_heights(scene.dsm.path, scene.dsm, GLANCE) as dsm:
                seen = self._note(row, inputs.describe_raster(dsm))
                dsm.require_heights()
                self.warnings += inputs.require_no_image(dsm)
                grid = dsm.grid
                tagged = dsm.tagged_crs
            worked_on = scene_grid.scene_grid(scene.dsm.path, grid, self._forced)
            if truth:
                self._place(row, scene, worked_on, seen, truth)
        water = {"water": scene.water} if scene.water and grid else {}
        bands = {band_column(name): path for name, path in scene.bands.items()}
        for role, path in (scene.orthos | bands | water).items():
            with self._noting_problems(row):
                self._look_at_image(path, role, grid, tagged)

    def _look_at_image(self, path: str, role: str, dsm: Grid | None, tagged: CRS | None) -> None:
        if dsm is None:
            with opened(Path(path), role):
                return
        if role == "water":
            with open_water(path, dsm) as mask:
                inputs.require_last_pixel(mask)
            return
        with open_image(path, role, dsm, tagged) as image:
            inputs.require_last_pixel(image)
            scene_grid.require_overlap(path, role, image.grid, dsm)
            if role.startswith(("band_", PREDICTION_COLUMN)):
                self._look_at_band(image, role)
            else:
                self.warnings += ortho_warnings(image, role)
                brightest = image.brightest()
                if brightest is not None:
                    self._orthos_by_range.setdefault(_range_name(brightest), []).append(path)

    def _compare_orthos(self) -> None:
        if len(self._orthos_by_range) < 2:
            return
        kinds = (
            f"{name} ({', '.join(listed(paths, 3))})"
            for name, paths in self._orthos_by_range.items()
        )
        self.warnings.append(
            f"The orthos differ in bit depth: {'; '.join(kinds)}. Standardised together, the "
            "darker ones are nearly blank. Give all one range, with `gdal_translate -scale`."
        )

    def _look_at_band(self, image: Image, column: str) -> None:
        count = len(image.channels())
        first, expected = self._channels.setdefault(column, (image.path, count))
        if count != expected:
            cause = f"has {count} bands, and {first} in the same column has {expected}"
            raise InputError(image.path, cause, f"Give every `{column}` the same bands.")

    def _place(
        self, row: CheckRow, scene: Scene, grid: Grid, dsm: InputSummary, truth: InputSummary
    ) -> None:
        if scene.known_shift:
            grid = true_ground(grid, *scene.known_shift)
        if truth.coverage:
            row["overlap"] = f"{scene_grid.overlap_share(grid, truth.footprints):.0%}"
            reach = 0.0 if scene.known_shift else self._settings.align.max_shift
            if not scene_grid.can_reach(grid, truth.footprints, reach):
                raise scene_grid.no_overlap(scene.dsm.path, grid, truth.footprints[0])
        known = dsm.coverage[0].shared_with(truth.coverage, grid)
        self._placed.append((row, SceneGround(scene.id, scene.site, known)))
        self.workload.scenes += 1
        self.workload.dsm_pixels += grid.width * grid.height

    def _look_ahead(self, pairs: PairsSummary) -> None:
        scenes = [scene for _, scene in self._placed]
        placed = forecast.forecast_chips(scenes, self._settings) if scenes else Forecast(0, {}, 0)
        for row, scene in self._placed:
            row["chips"] = f"about {placed.chips[scene.id]}"
        if pairs.loose:
            loose, why_not = pairs.forecast(self._settings)
            if why_not and not scenes:
                self.problems.append(" ".join(why_not))
            test_blocks = placed.test_blocks + loose.test_blocks
            both = Forecast(loose.size, placed.chips | loose.chips, test_blocks)
            self.outlook += [pairs.describe(), forecast.describe_forecast(both)]
        elif scenes:
            self.outlook.append(forecast.verdict_outlook(scenes, placed, self._settings))
            if (total := sum(placed.chips.values())) < 3:
                self.problems.append(
                    f"The scenes hold about {total} chips of {placed.size} pixels, too few for "
                    "three splits. Lower `chips.size`, or `chips.min_valid` if they have many "
                    "voids."
                )


def _range_name(brightest: float) -> str:
    if brightest <= 2:
        return "values from 0 to 1"
    return "8 bits" if brightest <= 255 else "9 to 16 bits"


def _format_table(rows: list[CheckRow]) -> str:
    lines = [list(_COLUMNS), *([str(row.get(column, "-")) for column in _COLUMNS] for row in rows)]
    widths = [max(len(cell) for cell in column) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def check_project(settings: Settings, table: SceneTable, output: Path, cores: int = 1) -> None:
    """Print what each input is taken to be, and save that. Raise every problem in one error."""
    check = Check(settings, table)
    lines = [_format_table(check.rows), ""]
    if table.ignored_columns:
        lines.append(f"Columns that are ignored: {', '.join(table.ignored_columns)}.")
    lines += warning_lines(check.warnings, _MOST_PROBLEMS)
    if not table.site_of:
        lines.append(
            "No row has a `truth`, so `delemera run` rates and fuses them with the base model."
        )
    if check.outlook:
        lines += [*check.outlook, forecast.describe_duration(check.workload, settings, cores)]
    text = "\n".join(lines)
    logger.info("\n%s", text)
    print(f"\n{text}", flush=True)
    if check.problems:
        count = "1 problem" if len(check.problems) == 1 else f"{len(check.problems)} problems"
        heading = f"{count}. A run skips the scenes concerned, or stops if `strict` is true."
        raise list_problems(heading, listed(check.problems, _MOST_PROBLEMS))
    print("No problems found in the inputs.")
    write_text(output, f"{text}\n")
