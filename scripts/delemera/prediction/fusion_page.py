"""The record and the page that go beside a fusion."""

import base64
import io
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from delemera.core.files import write_record, write_text
from delemera.core.layout import record_of
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.style import SIZES, TERRAIN
from delemera.geodata.records import GridRecord, StageRecord
from delemera.prediction.outputs import starts_with
from delemera.prediction.reference import AtReference
from delemera.reporting.pages import template
from delemera.stack.members import Member, Offset

_PAGE_START = "<!doctype html>\n<!-- delemera fuse -->"
_RECORD_START = '{\n  "format": 1,\n  "status": '
_MAP_PIXELS = 700


@dataclass(frozen=True)
class FusedDsm:
    """`no_vote` says why a DSM only filled gaps, if it did."""

    id: str
    offset: Offset
    voted: bool
    no_vote: str | None

    @classmethod
    def of(cls, member: Member) -> Self:
        why = member.standing.why if member.standing.why != "tile" else None
        return cls(member.id, member.total_offset, why is None, why)


@dataclass(frozen=True, kw_only=True)
class FusionRecord(StageRecord):
    """OUT.json. docs/fusion.md explains each field."""

    model: str = ""
    grid: GridRecord = field(default_factory=GridRecord)
    vertical_datum: str | None = None
    dsms: list[FusedDsm] = field(default_factory=list)
    reference: AtReference | None = None


@dataclass(frozen=True)
class _Map:
    uri: str
    low: float
    high: float
    colours: tuple[str, ...]


def _map(values: np.ndarray, colours: tuple[str, ...], light: np.ndarray | float = 1.0) -> _Map:
    """Draw with Pillow, since importing matplotlib takes as long as a small fusion."""
    low, high = np.nanquantile(values, [0.02, 0.98]).tolist()
    stops = np.linspace(low, max(high, low + 0.01), len(colours))
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]).T
    rgb = np.dstack([np.interp(values, stops, channel) * light for channel in channels])
    content = io.BytesIO()
    Image.fromarray(np.nan_to_num(rgb, nan=200).astype(np.uint8)).save(content, "jpeg", quality=85)
    uri = f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
    return _Map(uri, low, high, colours)


def _light(heights: np.ndarray, pixel: float) -> np.ndarray:
    """Shade from the north-west, between 0.35 and 1."""
    south, east = np.nan_to_num(np.gradient(np.pad(heights, 1, "edge"), pixel))[:, 1:-1, 1:-1]
    lit = (math.sqrt(2) + east + south) / (2 * np.sqrt(1 + east**2 + south**2))
    return np.asarray(0.35 + 0.65 * (1.2 * lit).clip(0, 1))


def _page(output: Path, record: FusionRecord, grid: Grid) -> str:
    with open_raster(output) as raster:
        step = max(1.0, max(raster.shape) / _MAP_PIXELS)
        shape = tuple(max(1, round(side / step)) for side in raster.shape)
        heights, count, bound, spread = raster.read(out_shape=shape)
        error_band = raster.descriptions[2]
    pixel = pixel_metres(grid)
    maps = {}
    if np.isfinite(heights).any():
        maps["The heights, shaded (m)"] = _map(heights, TERRAIN, _light(heights, step * max(pixel)))
    for label, values in ((f"The {error_band}", bound), ("The spread of the DSMs (m)", spread)):
        if np.isfinite(values).any():
            maps[label] = _map(values, SIZES)
    return template("fusion.html").render(
        file=output.name,
        record=record,
        warnings=record.warnings,
        crs=grid.crs.name,
        pixel=pixel,
        maps=maps,
        valid_share=np.isfinite(heights).mean(),
        filled_share=(np.isfinite(heights) & (count == 0)).mean(),
    )


def describe_fusion(output: Path, record: FusionRecord, grid: Grid) -> list[str]:
    """Write OUT.json and OUT.html. A file of the user's by such a name stays, with a warning."""
    stored = record_of(output)
    page = output.with_suffix(".html")
    starts = {stored: _RECORD_START, page: _PAGE_START}
    others = [path for path in starts if path.exists() and not starts_with(starts[path])(path)]
    if stored not in others:
        write_record(stored, asdict(record))
    if page not in others:
        write_text(page, _page(output, record, grid))
    return [f"{path}: is not from an earlier fusion, so it was not replaced." for path in others]
