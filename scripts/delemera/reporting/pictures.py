"""Small maps and plots that lie inside a page."""

import base64
import io
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from delemera.geodata.raster.geotiff import open_raster
from delemera.reporting.style import show_map, styled

_MAP_PIXELS = 500


def small_axis(height: float) -> Axes:
    """Make the one axis of a picture. `height` is a share of its width of four inches."""
    return Figure((4, 4 * height), layout="constrained").add_subplot()


def uri_of(axis: Axes) -> str:
    """Encode an axis's figure for an `img` tag. JPEG keeps a page of many maps small."""
    content = io.BytesIO()
    cast(Figure, axis.figure).savefig(content, format="jpeg", dpi=110, pil_kwargs={"quality": 85})
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def overview(path: Path, pixel: float) -> tuple[np.ndarray, float]:
    """Read a raster's first band coarsely, and give the metres between those pixels."""
    with open_raster(path) as raster:
        step = max(1.0, max(raster.shape) / _MAP_PIXELS)
        shape = [max(1, round(side / step)) for side in raster.shape]
        return raster.read(1, out_shape=tuple(shape)), pixel * step


@styled()
def map_uri(
    values: np.ndarray, pixel: float, colours: str, span: tuple[float, float], label: str
) -> str:
    """Draw a map with its colour bar, for an `img` tag."""
    axis = small_axis(0.15 + float(np.clip(values.shape[0] / values.shape[1], 0.3, 1.2)))
    image = show_map(axis, values, pixel, colours, span)
    extend = "both" if span[0] < 0 else "max"
    ticks = MaxNLocator(5)
    axis.figure.colorbar(
        image, label=label, location="bottom", extend=extend, shrink=0.8, pad=0.02, ticks=ticks
    )
    return uri_of(axis)
