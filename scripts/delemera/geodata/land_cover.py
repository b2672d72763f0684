"""The user's `classes`: land cover from a raster of whole numbers, or from named polygons."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from delemera.core.errors import InputError
from delemera.geodata.masks import Polygons, open_water
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import save_layer, warp
from delemera.inputs.sources import is_vector_file

MOST_CLASSES = 64
_FIELDS = ("class", "classes", "landcover", "land_cover", "cover", "label", "type", "name")


@dataclass(frozen=True)
class LandCover:
    """Classes of ground. `on` gives each pixel's number, or NaN. `names` may name the numbers."""

    path: str
    on: Callable[[Grid], np.ndarray]
    names: dict[int, str] = field(default_factory=dict)


def _polygon_classes(path: Path, ground: Grid, reach: float) -> LandCover:
    import pyogrio

    # Whatever is wrong with the file as a whole is said in a mask's words.
    Polygons(path, ground, "classes")
    about, _, _, columns = pyogrio.raw.read(path, read_geometry=False)
    fields = list(about["fields"])
    lower = [name.lower() for name in fields]
    known = [lower.index(name) for name in _FIELDS if name in lower]
    if not known and len(fields) != 1:
        cause = f"does not say which of its {len(fields)} attributes is the class"
        raise InputError(path, cause, "Name that attribute `class`.")
    chosen = known[0] if known else 0
    values = sorted(value for value in set(columns[chosen].tolist()) - {None} if value == value)
    if len(values) > MOST_CLASSES:
        cause = f"has {len(values):,} classes, past the limit of {MOST_CLASSES}"
        raise InputError(path, cause, "Merge some of them.")

    def polygons_of(value: object) -> Polygons:
        literal = "'{}'".format(value.replace("'", "''")) if isinstance(value, str) else value
        name = fields[chosen].replace('"', '""')
        return Polygons(path, ground, "classes", reach, where=f'"{name}" = {literal}')

    layers = list(map(polygons_of, values))

    def on(grid: Grid) -> np.ndarray:
        numbers = np.full(grid.shape, np.nan, np.float32)
        for number, layer in enumerate(layers):
            numbers[layer.on(grid) > 0] = number
        return numbers

    return LandCover(str(path), on, dict(enumerate(map(str, values))))


@contextmanager
def open_land_cover(path: str, ground: Grid, reach: float, scratch: Path) -> Iterator[LandCover]:
    """Open the classes of this ground, and of `reach` metres around it."""
    if is_vector_file(path):
        yield _polygon_classes(Path(path), ground, reach)
        return
    with open_water(path, ground, "classes") as image:
        save_layer(image, scratch / "classes.tif")
    with open_raster(scratch / "classes.tif") as raster:
        yield LandCover(path, lambda grid: warp(raster, grid))
