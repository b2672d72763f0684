"""A scene's DSM, orthos and `band_NAME` rasters as named layers on one grid."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.core.files import scratch_folder
from delemera.core.spelling import band_column, for_a_table, spelt, spelt_with_place
from delemera.geodata.crs.ground import near_in_longitude
from delemera.geodata.raster.geotiff import write_raster
from delemera.geodata.raster.grid import BLOCK, Grid, Reader
from delemera.geodata.raster.heights import HeightRaster
from delemera.geodata.raster.rasters import Image, open_image
from delemera.geodata.raster.warp import ComputedLayer, Layer, on_grid


@dataclass
class Layers:
    """A reader for each layer. `bands` gives the names of each `band_NAME`'s layers, by NAME."""

    readers: dict[str, Reader] = field(default_factory=dict)
    bands: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def channel_names(name: str, count: int) -> list[str]:
    """Name the layers of a raster with `count` bands: NAME, or NAME.1, NAME.2 and so on."""
    return [name] if count == 1 else [f"{name}.{number}" for number in range(1, count + 1)]


def ortho_warnings(image: Image, side: str) -> list[str]:
    """Warn if an ortho is neither grey nor RGB, since its bands are averaged."""
    if len(image.bands) in (1, 3):
        return []
    return [
        f"{image.path}: its {len(image.bands)} bands are averaged into one, as {spelt(side)} is a "
        "grey ortho."
        + for_a_table(" To keep each as a channel, name the file in a `band_NAME` column.")
    ]


@contextmanager
def open_layers(
    dsm: HeightRaster,
    orthos: Mapping[str, str],
    bands: Mapping[str, str],
    grid: Grid,
    scratch: Path,
) -> Iterator[Layers]:
    """Open a scene's rasters as readers of `grid`, which give float32 with NaN for voids."""
    layers = Layers()
    with ExitStack() as stack:

        def add(name: str, layer: Layer, blends: bool) -> None:
            # A raster that shares the DSM's pixels must keep sharing them.
            resampling = "bilinear" if blends and layer.grid != dsm.grid else "nearest"
            placed = ComputedLayer(near_in_longitude(layer.grid, grid), layer.read)
            reader = on_grid(placed, grid, scratch / f"{name}.tif", resampling)
            layers.readers[name] = stack.enter_context(reader)

        add("dsm", dsm, blends=False)
        for side, file in orthos.items():
            image = stack.enter_context(open_image(file, side, dsm.grid, dsm.tagged_crs))
            layers.warnings += ortho_warnings(image, side)
            add(side, image, blends=True)
        for name, file in bands.items():
            image = stack.enter_context(
                open_image(file, band_column(name), dsm.grid, dsm.tagged_crs)
            )
            channels = image.channels()
            layers.bands[name] = channel_names(name, len(channels))
            for description, channel in zip(layers.bands[name], channels, strict=True):
                add(description, channel, blends=not channel.may_be_classes)
        yield layers


@dataclass(frozen=True)
class WrittenSurface:
    """`bands` are the descriptions of the layers that follow the DSM and its orthos."""

    bands: list[str]
    warnings: list[str]


def write_surface(
    dsm: HeightRaster,
    orthos: Mapping[str, str],
    grid: Grid,
    path: Path,
    bands: Mapping[str, str] | None,
) -> WrittenSurface:
    """Write the layers as the described bands of one raster, for training and prediction."""
    bands = bands or {}
    filled = Counter[str]()
    with scratch_folder(path) as scratch, open_layers(dsm, orthos, bands, grid, scratch) as layers:

        def blocks() -> Iterator[tuple[Window, np.ndarray]]:
            # With many layers, smaller blocks keep a job's memory low.
            size = 256 if len(layers.readers) > 16 else BLOCK
            for window in grid.blocks(size):
                values = {name: read(window) for name, read in layers.readers.items()}
                filled.update({name: int(np.isfinite(v).sum()) for name, v in values.items()})
                yield window, np.stack(list(values.values()))

        write_raster(path, grid, blocks(), list(layers.readers))
    given = [(side, file, [side]) for side, file in orthos.items()]
    given += [(band_column(name), file, layers.bands[name]) for name, file in bands.items()]
    for column, file, names in given:
        if not any(filled[name] for name in names):
            remedy = f"Correct {spelt_with_place(column)}{for_a_table(', or leave it empty')}."
            raise InputError(file, "has no valid pixel on the DSM's ground", remedy)
    described = [name for names in layers.bands.values() for name in names]
    return WrittenSurface(described, layers.warnings)
