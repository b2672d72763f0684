"""What `init` learns by opening the files. Whatever does not open is left for `check` to name."""

from contextlib import suppress
from pathlib import Path

from delemera.audit.check.coverage import Coverage, coverage_of, known_error
from delemera.audit.check.forecast import Forecast, SceneGround, propose_chip_size
from delemera.audit.check.inputs import look_at_truth
from delemera.cli.first_table import FirstTable
from delemera.config.settings import Settings
from delemera.core.errors import InputError
from delemera.core.text import listed
from delemera.geodata.crs.scene_grid import require_overlap, scene_grid
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import open_heights
from delemera.geodata.raster.rasters import declared_by, open_image, opened
from delemera.inputs.sources import Source, find_tiles

# These keep `init` to seconds.
_MOST_SCENES, _MOST_TILES = 50, 50


def _grid_in_header(path: Path) -> Grid | None:
    with suppress(InputError), opened(path, "dsm") as dataset:
        if crs := declared_by(dataset).crs:
            return Grid(crs.to_2d(), dataset.transform, dataset.width, dataset.height)
    return None


def unpair_misfits(table: FirstTable) -> None:
    """A `left.tif` beside a DSM may be the sensor's own image, which lies on no map."""
    misfits = []
    for row in table.rows.values():
        columns = [column for column in row if column not in ("dsm", "truth")]
        if not columns or (grid := _grid_in_header(row["dsm"])) is None:
            continue
        for column in columns:
            try:
                with open_image(row[column], column, grid) as image:
                    require_overlap(str(row[column]), column, image.grid, grid)
            except InputError as error:
                misfits.append(f"Not paired: {row.pop(column)} {error.args[1]}.")
    table.notes += listed(misfits, 3)


def _truth_coverage(path: Path) -> list[Coverage]:
    if len(find_tiles(str(path))) <= _MOST_TILES:
        with suppress(InputError):
            return look_at_truth(Source("truth", str(path))).coverage
    return []


def propose_chips(table: FirstTable) -> Forecast | None:
    """From the rows that have a truth, or from all if the truth is still to be filled in."""
    rows = [row for row in table.rows.items() if "truth" in row[1]] or list(table.rows.items())
    rows = rows[:: len(rows) // (_MOST_SCENES + 1) + 1]
    truths = {row["truth"] for _, row in rows if "truth" in row}
    coverage = {str(truth): _truth_coverage(truth) for truth in truths}
    scenes = []
    for name, row in rows:
        path, site = str(row["dsm"]), str(row.get("truth", ""))
        with suppress(InputError), open_heights(path, Source("dsm", path), glance=True) as dsm:
            grid = scene_grid(path, dsm.grid, None)
            known = known_error(grid, coverage_of(dsm), coverage.get(site, []))
            scenes.append(SceneGround(name, site or name, known))
    return propose_chip_size(scenes, Settings()) if scenes else None
