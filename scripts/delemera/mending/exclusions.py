"""The file that a mended row's `exclude` names: the changed ground, and what the user left out."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rasterio import features
from rasterio.windows import Window

from delemera.audit.remedies import Outline
from delemera.core.files import scratch_folder, write_text
from delemera.core.layout import Layout
from delemera.core.provenance import digest
from delemera.geodata.align.masks import open_mask
from delemera.geodata.crs.ground import LONLAT, convert
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.records import SceneRecord

Polygon = list[Outline]


def _already_excluded(layout: Layout, scene: str, path: str, max_shift: float) -> Iterator[Polygon]:
    """A mask or polygons, traced on the scene's pixels as far as alignment could move them."""
    record = SceneRecord.read(layout, scene)
    with open_raster(layout.surface(scene)) as surface:
        grid = Grid.of(surface)
    reach = max_shift + math.hypot(record.dx, record.dy)
    margin = math.ceil(reach / min(record.pixel_size))
    wide = grid.part(Window(-margin, -margin, grid.width + 2 * margin, grid.height + 2 * margin))
    as_given = Grid.from_record(record.dsm.grid)
    with (
        scratch_folder(layout.fix() / "exclude") as scratch,
        open_mask(path, "exclude", grid, as_given, reach, scratch / "mask.tif") as mask,
    ):
        for part in map(wide.part, wide.blocks()):
            covered = mask.covers(part)
            for shape, _ in features.shapes(covered.astype(np.uint8), covered, 4, part.transform):
                rings = [convert(grid.crs, LONLAT, *np.array(r).T) for r in shape["coordinates"]]
                yield [tuple(map(tuple, np.transpose(ring).round(8).tolist())) for ring in rings]


def write_exclusions(
    layout: Layout, scene: str, outlines: tuple[Outline, ...], own: str | None, max_shift: float
) -> Path:
    """Named by its content and never replaced, since a table that a user kept may name it."""
    polygons = [[outline] for outline in outlines]
    if own:
        polygons += _already_excluded(layout, scene, own, max_shift)
    shapes = [{"type": "Polygon", "coordinates": rings} for rings in polygons]
    collection = {
        "type": "FeatureCollection",
        "features": [{"type": "Feature", "properties": {}, "geometry": one} for one in shapes],
    }
    path = layout.fix() / "exclude" / f"{scene}.{digest(collection)[:8]}.geojson"
    if not path.exists():
        write_text(path, json.dumps(collection))
    return path
