"""What makes a GIS show an output's first band, and not its first three as red, green and blue."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio

from delemera.core.files import write_text

HEIGHT_BAND = "height_m"
TERRAIN = ("#2b7a4b", "#8fbf6a", "#f1e6a8", "#b98a58", "#ffffff")
SIZES = ("#000004", "#51127c", "#b73779", "#fc8961", "#fcfdbf")
_OUR_MARK = "<!-- delemera -->"
_QML = """{mark}
<qgis version="3.22" styleCategories="Symbology"><pipe>
<rasterrenderer type="singlebandpseudocolor" band="1" opacity="1" alphaBand="-1"
 classificationMin="{low}" classificationMax="{high}"><rastershader>
<colorrampshader colorRampType="INTERPOLATED" minimumValue="{low}" maximumValue="{high}">
{items}
</colorrampshader></rastershader></rasterrenderer></pipe></qgis>
"""


def _qml(values: np.ndarray, colours: tuple[str, ...]) -> str:
    low, high = np.quantile(values, [0.02, 0.98]).tolist() if values.size else (0, 1)
    items = [
        f'<item value="{value}" label="{value:.2f}" color="{colour}" alpha="255"/>'
        for value, colour in zip(np.linspace(low, high, len(colours)), colours, strict=True)
    ]
    return _QML.format(mark=_OUR_MARK, low=low, high=high, items="\n".join(items))


def remove_style(raster: Path) -> None:
    """Delete our style for a raster. One that the user saved from QGIS stays."""
    style = raster.with_suffix(".qml")
    if style.exists() and style.read_bytes().startswith(_OUR_MARK.encode()):
        style.unlink()


@contextmanager
def styled(draft: Path, output: Path) -> Iterator[None]:
    """Give a draft the statistics of a sample. Once it is copied to `output`, add a QGIS style."""
    with rasterio.open(draft, "r+") as raster:
        sample = raster.read(out_shape=tuple(min(side, 512) for side in raster.shape))
        known = [band[np.isfinite(band)].astype(np.float64) for band in sample]
        for number, values in enumerate(known, start=1):
            if values.size:
                raster.update_tags(
                    number,
                    STATISTICS_APPROXIMATE="YES",
                    STATISTICS_MINIMUM=values.min(),
                    STATISTICS_MAXIMUM=values.max(),
                    STATISTICS_MEAN=values.mean(),
                    STATISTICS_STDDEV=values.std(),
                )
        colours = TERRAIN if raster.descriptions[0] == HEIGHT_BAND else SIZES
    yield
    remove_style(output)
    if not (style := output.with_suffix(".qml")).exists():
        write_text(style, _qml(known[0], colours))
