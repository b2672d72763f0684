"""One tile's prediction, blended from overlapping chips of the size that training used.

The chips' places depend on the raster alone. So a per-chip normalisation sees the same pixels, and
the result is the same, whatever the size of the tiles.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.model.folder import Model
from delemera.prediction.surface import OpenDsm

_BATCH_PIXELS = 2**16


def chip_stride(side: int) -> int:
    """Chips overlap by a quarter. By half they score no better, and take over twice as long."""
    return side - side // 4


def _chip_starts(extent: int, side: int, first: int, count: int) -> list[int]:
    """Along one axis, the chips that touch `count` pixels from `first`. The last ends flush."""
    last = max(extent - side, 0)
    starts = [*range(0, last, chip_stride(side)), last]
    return [start for start in starts if first - side < start < first + count]


def _taper(side: int) -> np.ndarray:
    """Weights that fall smoothly to nearly 0 at a chip's edge, where the network sees least."""
    from_edge = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
    along = np.sin(np.pi / 2 * np.minimum(from_edge / (side - chip_stride(side)), 1)) ** 2
    return np.outer(along, along).astype(np.float32)


def predict_tile(
    model: Model, surface: OpenDsm, tile: Window, advance: Callable[[float], object]
) -> np.ndarray:
    """The target's (layer, y, x), with NaN where the DSM is void or masked.

    `advance` is told of the pixels done, bit by bit.
    """
    side = model.fitted.window
    rows = _chip_starts(surface.grid.height, side, tile.row_off, tile.height)
    columns = _chip_starts(surface.grid.width, side, tile.col_off, tile.width)
    top, left = rows[0], columns[0]
    reach = Window(left, top, columns[-1] + side - left, rows[-1] + side - top)
    ground = surface.reader.chip(reach)
    is_known = model.pipeline.is_rated(ground)
    places = [
        np.s_[row - top : row - top + side, column - left : column - left + side]
        for row, column in product(rows, columns)
    ]
    weights = np.zeros(is_known.shape, np.float32)
    total = np.zeros((model.layer_count, *is_known.shape), np.float32)
    taper, step = _taper(side), max(1, _BATCH_PIXELS // side**2)
    for start in range(0, len(places), step):
        batch = places[start : start + step]
        if filled := [place for place in batch if is_known[place].any()]:
            inputs = np.stack([model.pipeline.inputs(ground.part(place)) for place in filled])
            for place, layers in zip(filled, model.predictor.read_out(inputs), strict=True):
                total[:, *place] += taper * layers
                weights[place] += taper
        advance(tile.width * tile.height * len(batch) / len(places))
    if not np.isfinite(total[:, is_known]).all():
        remedy = "Check the heights and the orthos' values, or copy the model again."
        raise InputError(surface.path, "the model's predictions for it are not finite", remedy)
    blended = np.divide(total, weights, out=np.full_like(total, np.nan), where=is_known)
    inside = Window(tile.col_off - left, tile.row_off - top, tile.width, tile.height)
    return np.asarray(blended[:, *inside.toslices()])
