"""One style for every figure and picture, with colours that everyone can tell apart."""

import base64
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from delemera.core.files import Row
from delemera.geodata.raster.geotiff import open_raster

WIDTH_INCHES = 7.0  # A journal's full width.
# Okabe and Ito's palette.
BLUE, ORANGE, GREEN, RED, PINK, SKY, YELLOW = COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442",
)  # fmt: skip
GREY = "#666666"
VOID = "#B4B4B4"
HEIGHTS = "viridis"
SIGNED = "RdBu_r"
SIZES = "magma"
SETTINGS = {
    "font.size": 8, "axes.titlesize": 8.5, "legend.fontsize": 7, "legend.frameon": False,
    "axes.spines.top": False, "axes.spines.right": False, "lines.linewidth": 1.2,
    "lines.markersize": 4, "savefig.dpi": 300, "image.interpolation": "nearest",
    "pdf.fonttype": 42,  # Journals refuse the default, type 3.
    "text.parse_math": False,  # A scene's name may hold a dollar sign.
}  # fmt: skip


@dataclass(frozen=True)
class Drawn:
    """A figure and its numbers. Every row has the same keys."""

    figure: Figure
    rows: Sequence[Row]


@contextmanager
def styled() -> Iterator[None]:
    """Draw in this style, whatever the user's own matplotlibrc says. It is also a decorator."""
    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, np.ndarray]:
    """Make a figure of `height` inches, and its axes as an array of (row, column)."""
    figure = Figure((WIDTH_INCHES, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def panels(count: int, across: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    """Make a figure of `count` panels, `across` to a row, in rows of `height` inches."""
    rows = math.ceil(count / across)
    figure, axes = new_figure(rows, min(count, across), rows * height, **options)
    for spare in axes.flat[count:]:
        spare.remove()
    return figure, list(axes.flat[:count])


def shortened(name: str, most: int = 28) -> str:
    """Cut the middle out of a name that has more than `most` characters."""
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


def limits(*layers: np.ndarray, tail: float = 0.01) -> tuple[float, float]:
    """Give a range of colours that blunders do not stretch: it leaves out each `tail`."""
    known = np.concatenate([layer[np.isfinite(layer)] for layer in layers])
    low, high = np.quantile(known, [tail, 1 - tail]) if known.size else (0, 1)
    return float(low), float(max(high, low + 1e-3))


def add_scale_bar(axis: Axes, width_metres: float) -> None:
    """Add a scale bar to an axis whose unit is the metre."""
    power = 10 ** math.floor(math.log10(width_metres / 3))
    length = max(step * power for step in (1, 2, 5) if step * power <= width_metres / 3)
    bar = AnchoredSizeBar(
        axis.transData, length, f"{length:g} m", "lower left", pad=0.25, borderpad=0.3, sep=2,
        size_vertical=width_metres / 120, fontproperties=FontProperties(size=6.5),
    )  # fmt: skip
    bar.patch.set(alpha=0.85, linewidth=0)
    axis.add_artist(bar)


def show_map(
    axis: Axes, values: np.ndarray, pixel: float, colours: str, span: tuple[float, float]
) -> AxesImage:
    """Show (y, x) values with north up and a scale bar, and give the image for a colour bar."""
    height, width = np.array(values.shape) * pixel
    palette = matplotlib.colormaps[colours].with_extremes(bad=VOID)
    image = axis.imshow(values, palette, vmin=span[0], vmax=span[1], extent=(0, width, 0, height))
    axis.set_axis_off()
    add_scale_bar(axis, width)
    return image


def pixel_rows(labels: Row, pixel: float, **layers: np.ndarray) -> list[Row]:
    """List each pixel that has a value, placed in metres from the picture's bottom left."""
    stack = np.stack(list(layers.values())).astype(np.float64)
    rows, columns = np.nonzero(np.isfinite(stack).any(axis=0))
    places = (columns + 0.5) * pixel, (stack.shape[1] - rows - 0.5) * pixel
    table = np.stack([*places, *stack[:, rows, columns]], axis=1).round(3)
    keys = ("x_m", "y_m", *layers)
    return [
        labels | dict(zip(keys, values, strict=True))
        for values in np.where(np.isfinite(table), table, np.array(None)).tolist()
    ]


def row_of(record: object, *names: str) -> Row:
    """Pick a record's fields as cells. Its `interval` becomes `low` and `high`."""
    row: Row = {}
    for name in names:
        if name == "interval":
            row["low"], row["high"] = getattr(record, name) or (None, None)
        else:
            row[name] = getattr(record, name)
    return row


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
