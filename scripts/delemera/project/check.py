"""The table that `check` prints, and its list of problems."""

import logging
from dataclasses import replace
from pathlib import Path

from pyproj import CRS
from rasterio.windows import Window

from delemera.config.settings import Settings
from delemera.core.errors import InputError, list_problems
from delemera.core.files import write_text
from delemera.core.spelling import PREDICTION_COLUMN, band_column
from delemera.core.text import listed
from delemera.core.warnings import warning_lines
from delemera.geodata.crs.ground import true_ground
from delemera.geodata.crs.scene_grid import (
    can_reach,
    forced_crs,
    no_overlap,
    overlap_share,
    require_overlap,
    scene_grid,
)
from delemera.geodata.masks import open_water
from delemera.geodata.pairs.records import pair_warnings
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import GLANCE, open_heights
from delemera.geodata.raster.layers import ortho_warnings
from delemera.geodata.raster.rasters import Image, open_image, opened
from delemera.inputs.scene_table import Scene, SceneTable
from delemera.project.forecast import (
    Forecast,
    SceneGround,
    Workload,
    describe_duration,
    describe_forecast,
    forecast_chips,
    known_error,
    verdict_outlook,
)
from delemera.project.inputs import (
    InputSummary,
    PairsSummary,
    describe_raster,
    look_at_error_map,
    look_at_pairs,
    look_at_truth,
    require_no_image,
)
from delemera.targets.kinds import TARGETS

logger = logging.getLogger(__name__)
_COLUMNS = ("input", "CRS", "heights", "voids", "density", "overlap", "chips", "state")
_MOST_PROBLEMS = 200
# A line of the printed table, by column.
CheckRow = dict[str, str]


class Check:
    def __init__(self, settings: Settings, table: SceneTable) -> None:
        self._settings = settings
        self._forced = forced_crs(settings.reproject.crs)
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
            try:
                truths[site] = self._note(row, look_at_truth(source))
            except InputError as error:
                self._fail(row, error)
        for truth in truths.values():
            self.workload.points += truth.points
            self.workload.truth_pixels += sum(g.width * g.height for g in truth.footprints)
        for scene in table.scenes.values():
            self._look_at_scene(scene, truths.get(scene.site))
        pairs = look_at_pairs(table, settings)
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

    def _look_at_pairs(self, pairs: PairsSummary) -> None:
        for pair in pairs.on_ground:
            try:
                errors = look_at_error_map(pair)
            except InputError as error:
                self.rows.append(row := {"input": f"pair {pair.scene.id}"})
                self._fail(row, error)
            else:
                self.warnings += errors.warnings
                self._look_at_scene(
                    replace(pair.scene, site=pair.scene.site or pair.scene.id), errors
                )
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
        try:
            with open_heights(scene.dsm.path, scene.dsm, GLANCE) as dsm:
                seen = self._note(row, describe_raster(dsm))
                dsm.require_heights()
                self.warnings += require_no_image(dsm)
                grid = dsm.grid
                tagged = dsm.tagged_crs
            worked_on = scene_grid(scene.dsm.path, grid, self._forced)
            if truth:
                self._place(row, scene, worked_on, seen, truth)
        except InputError as error:
            self._fail(row, error)
        water = {"water": scene.water} if scene.water and grid else {}
        bands = {band_column(name): path for name, path in scene.bands.items()}
        for role, path in (scene.orthos | bands | water).items():
            try:
                self._look_at_image(path, role, grid, tagged)
            except InputError as error:
                self._fail(row, error)

    def _look_at_image(self, path: str, role: str, dsm: Grid | None, tagged: CRS | None) -> None:
        if dsm is None:
            with opened(Path(path), role):
                return
        if role == "water":
            with open_water(path, dsm) as mask:
                mask.read(_last_pixel(mask.grid))
            return
        with open_image(path, role, dsm, tagged) as image:
            image.read(_last_pixel(image.grid))
            require_overlap(path, role, image.grid, dsm)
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
            row["overlap"] = f"{overlap_share(grid, truth.footprints):.0%}"
            reach = 0.0 if scene.known_shift else self._settings.align.max_shift
            if not can_reach(grid, truth.footprints, reach):
                raise no_overlap(scene.dsm.path, grid, truth.footprints[0])
        known = known_error(grid, dsm.coverage[0], truth.coverage)
        self._placed.append((row, SceneGround(scene.id, scene.site, known)))
        self.workload.scenes += 1
        self.workload.dsm_pixels += grid.width * grid.height

    def _look_ahead_with(self, pairs: PairsSummary, on_ground: Forecast) -> None:
        loose, why_not = pairs.forecast(self._settings)
        if why_not and not on_ground.chips:
            self.problems.append(" ".join(why_not))
        both = Forecast(
            loose.size, on_ground.chips | loose.chips, on_ground.test_blocks + loose.test_blocks
        )
        self.outlook += [pairs.describe(), describe_forecast(both)]

    def _look_ahead(self, pairs: PairsSummary) -> None:
        scenes = [scene for _, scene in self._placed]
        nothing = Forecast(0, {}, 0)
        forecast = forecast_chips(scenes, self._settings) if scenes else nothing
        for row, scene in self._placed:
            row["chips"] = f"about {forecast.chips[scene.id]}"
        if pairs.loose:
            self._look_ahead_with(pairs, forecast)
        if pairs.loose or not scenes:
            return
        self.outlook.append(verdict_outlook(scenes, forecast, self._settings))
        total = sum(forecast.chips.values())
        if total < 3:
            self.problems.append(
                f"The scenes hold about {total} chips of {forecast.size} pixels, too few for three "
                "splits. Lower `chips.size`, or `chips.min_valid` if they have many voids."
            )


def _range_name(brightest: float) -> str:
    if brightest <= 2:
        return "values from 0 to 1"
    return "8 bits" if brightest <= 255 else "9 to 16 bits"


def _last_pixel(grid: Grid) -> Window:
    """Reading it shows whether a file is truncated."""
    return Window(grid.width - 1, grid.height - 1, 1, 1)


def _format_table(rows: list[CheckRow]) -> str:
    lines = [list(_COLUMNS), *([str(row.get(column, "-")) for column in _COLUMNS] for row in rows)]
    widths = [max(len(cell) for cell in column) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def check_project(settings: Settings, table: SceneTable, output: Path, cores: int = 1) -> None:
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
        lines += [*check.outlook, describe_duration(check.workload, settings, cores)]
    text = "\n".join(lines)
    logger.info("\n%s", text)
    print(f"\n{text}", flush=True)
    if check.problems:
        count = "1 problem" if len(check.problems) == 1 else f"{len(check.problems)} problems"
        heading = f"{count}. A run skips the scenes concerned, or stops if `strict` is true."
        raise list_problems(heading, listed(check.problems, _MOST_PROBLEMS))
    print("No problems found in the inputs.")
    write_text(output, f"{text}\n")
