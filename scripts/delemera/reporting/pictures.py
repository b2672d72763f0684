"""Small maps and plots that lie inside a page."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from delemera.geodata.raster.geotiff import open_raster
from delemera.reporting.style import SETTINGS, show_map

_MAP_PIXELS = 500
_INCHES = 4.0
_DOTS_AN_INCH = 110


@dataclass
class Picture:
    """`uri` is filled once it has been drawn."""

    axis: Axes
    uri: str = ""


@contextmanager
def drawing(height: float) -> Iterator[Picture]:
    """`height` is a share of the width. JPEG keeps a page of many maps small."""
    with matplotlib.style.context(["default", SETTINGS]):
        figure = Figure((_INCHES, _INCHES * height), layout="constrained")
        picture = Picture(figure.add_subplot())
        yield picture
        content = io.BytesIO()
        figure.savefig(content, format="jpeg", dpi=_DOTS_AN_INCH, pil_kwargs={"quality": 85})
    picture.uri = f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def overview(path: Path, pixel: float) -> tuple[np.ndarray, float]:
    """Every so many pixels of a raster's first band, and the metres between them."""
    with open_raster(path) as raster:
        step = max(1.0, max(raster.shape) / _MAP_PIXELS)
        shape = [max(1, round(side / step)) for side in raster.shape]
        return raster.read(1, out_shape=tuple(shape)), pixel * step


def map_uri(
    values: np.ndarray, pixel: float, colours: str, span: tuple[float, float], label: str
) -> str:
    with drawing(0.15 + float(np.clip(values.shape[0] / values.shape[1], 0.3, 1.2))) as picture:
        image = show_map(picture.axis, values, pixel, colours, span)
        extend = "both" if span[0] < 0 else "max"
        figure = picture.axis.figure
        ticks = MaxNLocator(5)
        figure.colorbar(
            image, label=label, location="bottom", extend=extend, shrink=0.8, pad=0.02, ticks=ticks
        )
    return picture.uri
