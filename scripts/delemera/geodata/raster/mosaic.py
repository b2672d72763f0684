"""A raster that is made in pieces, by any workers in any order, and then joined into one file."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
from rasterio.enums import Resampling
from rasterio.io import MemoryFile
from rasterio.windows import Window

from delemera.core.files import atomic
from delemera.geodata.raster.geotiff import copy_as_cog
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.style import styled

# A cloud-optimised GeoTIFF has overviews until one fits in a block of this side.
_COG_BLOCK = 512


def _overview_factors(grid: Grid) -> list[int]:
    factors = [1]
    while max(grid.shape) > _COG_BLOCK * factors[-1]:
        factors.append(2 * factors[-1])
    return factors[1:]


@dataclass(frozen=True)
class Piece:
    """Where a piece is kept, its window of the whole raster, and the factors of its overviews."""

    path: Path
    window: Window
    factors: list[int]

    @classmethod
    def of(cls, grid: Grid, window: Window, path: Path) -> Self:
        """Plan the piece for a window of `grid`, with the overviews that it is large enough for."""
        side = max(window.width, window.height)
        return cls(path, window, [factor for factor in _overview_factors(grid) if factor < side])

    def _sizes(self, factor: int) -> dict[str, str]:
        width, height = (-(-side // factor) for side in (self.window.width, self.window.height))
        return {"xSize": str(width), "ySize": str(height)}

    def as_source(self, band: int, factor: int) -> Element:
        """Describe it to a VRT of the raster's overview by this factor."""
        source = Element("SimpleSource")
        SubElement(source, "SourceFilename").text = str(self.path.absolute())
        own = [1, *(own for own in self.factors if own <= factor)]
        if len(own) > 1:
            options = SubElement(source, "OpenOptions")
            SubElement(options, "OOI", key="OVERVIEW_LEVEL").text = str(len(own) - 2)
        SubElement(source, "SourceBand").text = str(band)
        SubElement(source, "SrcRect", self._sizes(own[-1]), xOff="0", yOff="0")
        left, top = (str(at // factor) for at in (self.window.col_off, self.window.row_off))
        SubElement(source, "DstRect", self._sizes(factor), xOff=left, yOff=top)
        return source

    def write(self, values: np.ndarray) -> None:
        """Write (band, y, x), whole or not at all. Python does it, since GDAL hides failures."""
        count, height, width = values.shape
        options = {"compress": "zstd", "zstd_level": 1, "tiled": True, "interleave": "band"}
        with MemoryFile() as memory, warnings.catch_warnings(action="ignore"):
            with memory.open(
                "GTiff", width, height, count, dtype="float32", nodata=np.nan, **options
            ) as raster:
                raster.write(values)
                raster.build_overviews(self.factors, Resampling.average)
            with atomic(self.path) as partial:
                partial.write_bytes(memory.getbuffer())


@dataclass(frozen=True)
class Mosaic:
    """A raster made of pieces, and void beyond them. `units` is by band description."""

    grid: Grid
    pieces: list[Piece]
    units: Mapping[str, str]
    tags: Mapping[str, str]
    is_placed: bool = True

    def _as_vrt(self, factor: int, overviews: Sequence[Path] = ()) -> Element:
        height, width = (str(-(-side // factor)) for side in self.grid.shape)
        root = Element("VRTDataset", rasterXSize=width, rasterYSize=height)
        for number, (name, unit) in enumerate(self.units.items(), start=1):
            band = SubElement(root, "VRTRasterBand", dataType="Float32", band=str(number))
            SubElement(band, "Description").text = name
            SubElement(band, "UnitType").text = unit
            SubElement(band, "NoDataValue").text = "nan"
            band.extend([piece.as_source(number, factor) for piece in self.pieces])
            for path in overviews:
                overview = SubElement(band, "Overview")
                SubElement(overview, "SourceFilename").text = str(path)
                SubElement(overview, "SourceBand").text = str(number)
        return root

    def draft(self) -> Path:
        """Write a VRT of the whole raster, beside the pieces.

        Its overviews are the pieces' own, so ground with no piece costs little.
        """
        folder = self.pieces[0].path.parent.absolute()
        overviews = {factor: folder / f"{factor}.vrt" for factor in _overview_factors(self.grid)}
        for factor, overview in overviews.items():
            ElementTree(self._as_vrt(factor)).write(overview, encoding="utf-8")
        root = self._as_vrt(1, list(overviews.values()))
        if self.is_placed:
            SubElement(root, "SRS").text = self.grid.crs.to_wkt()
            numbers = map(str, self.grid.transform.to_gdal())
            SubElement(root, "GeoTransform").text = ",".join(numbers)
        metadata = SubElement(root, "Metadata")
        for key, value in self.tags.items():
            SubElement(metadata, "MDI", key=key).text = value
        ElementTree(root).write(folder / "1.vrt", encoding="utf-8")
        return folder / "1.vrt"

    def write(self, path: Path, threads: int) -> None:
        """Join the pieces as a cloud-optimised GeoTIFF, with its statistics and its QGIS style."""
        draft = self.draft()
        with styled(draft, path):
            copy_as_cog(draft, path, self.pieces[-1].window, threads)
