"""A window of a model's products for one DSM, blended from overlapping chips.

The chips' places depend on the raster alone. So a per-chip normalisation sees the same pixels, and
the result is the same, whatever the size of the tiles.
"""

from collections.abc import Sequence

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.dataset.scene_reader import SceneReader
from delemera.model.folder import Model
from delemera.prediction.open_dsm import Prepared
from delemera.prediction.products import Product

_BATCH_PIXELS = 2**16


def _stride(side: int) -> int:
    """Chips overlap by a quarter. By half they score no better, and take over twice as long."""
    return side - side // 4


def _chip_starts(extent: int, side: int, first: int, count: int) -> list[int]:
    """Along one axis, the chips that touch `count` pixels from `first`. The last ends flush."""
    last = max(extent - side, 0)
    starts = [*range(0, last, _stride(side)), last]
    return [start for start in starts if first - side < start < first + count]


def _taper(side: int) -> np.ndarray:
    """Weights that fall smoothly to nearly 0 at a chip's edge, where the network sees least."""
    from_edge = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
    along = np.sin(np.pi / 2 * np.minimum(from_edge / (side - _stride(side)), 1)) ** 2
    return np.outer(along, along).astype(np.float32)


def predict_window(
    model: Model, products: Sequence[Product], dsm: Prepared, reader: SceneReader, tile: Window
) -> list[np.ndarray]:
    """Predict each product's (band, y, x). Its layers are NaN where the DSM is void or masked."""
    side = model.fitted.window
    rows = _chip_starts(dsm.grid.height, side, tile.row_off, tile.height)
    columns = _chip_starts(dsm.grid.width, side, tile.col_off, tile.width)
    top = rows[0]
    left = columns[0]
    reach = Window(left, top, columns[-1] + side - left, rows[-1] + side - top)
    ground = reader.chip(reach)
    is_known = model.pipeline.is_rated(ground)
    places = [
        np.s_[row - top : row - top + side, column - left : column - left + side]
        for row in rows
        for column in columns
    ]
    weights = np.zeros(is_known.shape, np.float32)
    blank = np.zeros((1, len(model.fitted.channels), side, side), np.float32)
    predictor = model.predictor_at(ground.pixel_size)

    def read_out(inputs: np.ndarray) -> list[np.ndarray]:
        output = predictor.output(inputs)
        return [product.read_out(output).cpu().numpy() for product in products]

    depths = [layers.shape[1] for layers in read_out(blank)]
    total = np.zeros((sum(depths), *is_known.shape), np.float32)
    taper = _taper(side)
    step = max(1, _BATCH_PIXELS // side**2)
    for start in range(0, len(places), step):
        batch = places[start : start + step]
        filled = [place for place in batch if is_known[place].any()]
        if filled:
            inputs = np.stack([model.pipeline.inputs(ground.part(place)) for place in filled])
            for place, layers in zip(filled, np.hstack(read_out(inputs)), strict=True):
                total[:, *place] += taper * layers
                weights[place] += taper
    if not np.isfinite(total[:, is_known]).all():
        remedy = "Check the heights and the orthos' values, or copy the model again."
        raise InputError(dsm.path, "the model's predictions for it are not finite", remedy)
    blended = np.divide(total, weights, out=np.full_like(total, np.nan), where=is_known)
    inside = Window(tile.col_off - left, tile.row_off - top, tile.width, tile.height)
    heights = ground.heights[inside.toslices()]
    least_error = dsm.least_errors(reader.heights, tile)
    parts = np.split(blended[:, *inside.toslices()], np.cumsum(depths)[:-1])
    return [
        product.bands(layers, heights, least_error)
        for product, layers in zip(products, parts, strict=True)
    ]
