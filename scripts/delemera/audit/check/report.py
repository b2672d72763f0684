"""The table that `check` prints, and its list of problems."""

import logging
from pathlib import Path

import numpy as np
from pyproj import CRS
from rasterio.windows import Window

from delemera.audit.check.inputs import Seen, describe_raster, look_at_truth
from delemera.config.settings import Settings
from delemera.core.errors import InputError, list_problems
from delemera.core.files import write_text
from delemera.core.layout import Layout
from delemera.core.text import listed
from delemera.dataset.blocks import kept_block_sizes, place_chips
from delemera.geodata.crs.ground import pixel_metres, utm_zone
from delemera.geodata.crs.scene_grid import (
    forced_crs,
    no_overlap,
    overlap_share,
    require_overlap,
    scene_grid,
)
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import open_heights
from delemera.geodata.raster.layers import band_warnings, ortho_warnings
from delemera.geodata.raster.rasters import Image, open_image, opened
from delemera.geodata.raster.water import open_water
from delemera.inputs.scene_table import Scene, SceneTable

logger = logging.getLogger(__name__)
_COLUMNS = ("input", "CRS", "heights", "voids", "density", "overlap", "chips", "state")
# A line of the printed table, by column.
Row = dict[str, str]


class Check:
    def __init__(self, settings: Settings, table: SceneTable) -> None:
        self._settings, self._forced = settings, forced_crs(settings.reproject.crs)
        self.rows: list[Row] = []
        self.problems: list[str] = []
        self.warnings = list(table.warnings)
        self._placed: list[tuple[Row, Grid, float]] = []
        # For each `band_NAME` column, the first file seen and how many channels it has.
        self._channels: dict[str, tuple[Path, int]] = {}
        self._orthos_by_range: dict[str, list[str]] = {}
        truths: dict[str, Seen] = {}
        for site, source in table.sites.items():
            self.rows.append(row := {"input": f"truth {site}", "state": "ok"})
            try:
                truths[site] = self._note(row, look_at_truth(source))
            except InputError as error:
                self._fail(row, error)
        for scene in table.scenes.values():
            self._look_at_scene(scene, truths.get(scene.site))
        trained_with = {side for scene in table.scenes.values() for side in scene.orthos}
        for scene in table.without_truth.values():
            self._look_at_scene(scene, None)
            if missing := sorted(trained_with - scene.orthos.keys()):
                cause = "lacks an ortho that the models will be trained with"
                remedy = f"Give `{'` and `'.join(missing)}` on its row."
                self._fail(self.rows[-1], InputError(scene.dsm.path, cause, remedy))
        self._compare_orthos()
        self._expect_chips()

    def _note(self, row: Row, seen: Seen) -> Seen:
        row |= seen.columns
        self.warnings += seen.warnings
        return seen

    def _fail(self, row: Row, error: InputError) -> None:
        row["state"] = "PROBLEM"
        self.problems.append(f"{row['input']}: {error}")

    def _look_at_scene(self, scene: Scene, truth: Seen | None) -> None:
        state = "ok" if truth else "no truth" if scene.site else "to predict"
        self.rows.append(row := {"input": f"dsm {scene.id}", "state": state})
        grid, tagged = None, None
        try:
            with open_heights(scene.dsm.path, scene.dsm, glance=True) as dsm:
                self._note(row, describe_raster(dsm))
                dsm.require_heights()
                grid, tagged = dsm.grid, dsm.tagged_crs
            self._place(row, scene, scene_grid(scene.dsm.path, grid, self._forced), truth)
        except InputError as error:
            self._fail(row, error)
        water = {"water": scene.water} if scene.water and grid else {}
        bands = {f"band_{name}": path for name, path in scene.bands.items()}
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
            if role.startswith("band_"):
                self._look_at_band(image, role)
            else:
                self.warnings += ortho_warnings(image, role)
                if (brightest := image.brightest()) is not None:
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
        self.warnings += band_warnings(image)
        count = len(image.channels())
        first, expected = self._channels.setdefault(column, (image.path, count))
        if count != expected:
            cause = f"has {count} bands, and {first} in the same column has {expected}"
            raise InputError(image.path, cause, f"Give every `{column}` the same bands.")

    def _place(self, row: Row, scene: Scene, grid: Grid, truth: Seen | None) -> None:
        share = 1.0
        if truth and truth.footprints:
            share = overlap_share(grid, truth.footprints)
            row["overlap"] = f"{share:.0%}"
            if not share:
                raise no_overlap(scene.dsm.path, grid, truth.footprints[0])
        if truth:
            self._placed.append((row, grid, share))

    def _expect_chips(self) -> None:
        """At most this many: holes and the scene's shift are not known yet."""
        if not self._placed:
            return
        size = self._settings.chips.size
        pixels = [max(pixel_metres(grid)) for _, grid, _ in self._placed]
        kept = kept_block_sizes(Layout(Path(self._settings.results)), size, pixels)
        block = self._settings.chips.block_size or kept[str(size)]
        total, least = 0, self._settings.chips.min_valid * size**2
        for row, grid, share in self._placed:
            places = filter(None, place_chips(grid, utm_zone(grid.crs, *grid.centre), block, size))
            count = round(share * sum(_inside(place.window, grid) >= least for place in places))
            row["chips"], total = f"up to {count}", total + count
        if total < 3:
            self.problems.append(
                f"The scenes hold about {total} chips of {size} pixels, too few for three splits. "
                "Lower `chips.size`."
            )


def _inside(window: Window, grid: Grid) -> int:
    columns = np.clip([window.col_off, window.col_off + window.width], 0, grid.width)
    rows = np.clip([window.row_off, window.row_off + window.height], 0, grid.height)
    return int(np.ptp(columns) * np.ptp(rows))


def _range_name(brightest: float) -> str:
    if brightest <= 2:
        return "values from 0 to 1"
    return "8 bits" if brightest <= 255 else "9 to 16 bits"


def _last_pixel(grid: Grid) -> Window:
    """Reading it shows whether a file is truncated."""
    return Window(grid.width - 1, grid.height - 1, 1, 1)


def _format_table(rows: list[Row]) -> str:
    lines = [list(_COLUMNS), *([str(row.get(column, "-")) for column in _COLUMNS] for row in rows)]
    widths = [max(len(cell) for cell in column) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def check_project(settings: Settings, table: SceneTable, output: Path) -> None:
    check = Check(settings, table)
    lines = [_format_table(check.rows), ""]
    if table.ignored_columns:
        lines.append(f"Columns that are ignored: {', '.join(table.ignored_columns)}.")
    text = "\n".join([*lines, *(f"Warning: {warning}" for warning in check.warnings)])
    logger.info("\n%s", text)
    print(f"\n{text}", flush=True)
    if check.problems:
        count = "1 problem" if len(check.problems) == 1 else f"{len(check.problems)} problems"
        heading = f"{count}. A run skips the scenes concerned, or stops if `strict` is true."
        raise list_problems(heading, check.problems)
    print("No problems found.")
    write_text(output, f"{text}\n")
