"""One run of a `surface` network over a tile's stack, from which every product is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import torch
from rasterio.windows import Window

from delemera.dataset.stack_summary import CELL
from delemera.geodata.align.resample import Resampler
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.raster.grid import Grid, widened
from delemera.geodata.raster.warp import Layer, held
from delemera.geodata.statistics import Ranked
from delemera.model.folder import Model
from delemera.prediction.merging import (
    BOUND_OVER_MEDIAN,
    fusions_band,
    median_bands,
    voting_heights,
    weighed,
)
from delemera.prediction.products import Correction, Product
from delemera.stack.members import Member
from delemera.stack.sources import COUNT_BAND, ERROR_BAND
from delemera.stack.tiles import HALO, even_sides
from delemera.targets.estimate import ESTIMATE_LAYERS

_BLOCK = 544
_SAME_SURFACE_METRES = 1.0


def _to_another_surface(ranked: Ranked, heights: np.ndarray, roof_pixels: int = 7) -> np.ndarray:
    """Measure how far from these heights lies the farthest surface that several DSMs agree on.

    Two DSMs are enough, or an eighth of a deep stack. It must be as wide as a small roof.
    """
    values = ranked.values
    span = max(1, int(ranked.count.max()) // 8)
    farthest = np.zeros_like(heights)
    for lower, upper in zip(values, values[span:], strict=False):
        distance = np.maximum(upper - heights, heights - lower)
        distance *= upper - lower < _SAME_SURFACE_METRES
        np.fmax(farthest, distance, out=farthest)
    whole = cv2.morphologyEx(farthest, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    wide = cv2.morphologyEx(whole, cv2.MORPH_OPEN, np.ones((roof_pixels,) * 2, np.uint8))
    # Nearer than that, it is the same surface.
    return np.where(wide > 2 * _SAME_SURFACE_METRES, wide + _SAME_SURFACE_METRES, 0)


def _estimate_block(model: Model, heights: np.ndarray, pixel: float) -> np.ndarray:
    ranked = Ranked.of(heights)
    layers = model.estimate(heights, ranked, pixel)
    return np.concatenate([layers, _to_another_surface(ranked, layers[1])[None]])


@dataclass(frozen=True)
class StackEstimate:
    """On a grid: an `Estimate`'s layers, and then the least that the height's bound may be."""

    model: Model
    grid: Grid
    layers: np.ndarray

    @classmethod
    def of(cls, model: Model, heights: np.ndarray, grid: Grid) -> Self:
        """Run the model over (DSM, y, x). The outer `HALO` is context, and its values are poor."""
        layers = np.full((ESTIMATE_LAYERS + 1, *grid.shape), np.nan, np.float32)
        inner = grid.part(widened(grid.whole, -HALO))
        pixel = max(pixel_metres(grid))
        width, height = even_sides(inner, (_BLOCK, _BLOCK), CELL)
        for top in range(0, inner.height, height):
            for left in range(0, inner.width, width):
                block = heights[:, top : top + height + 2 * HALO, left : left + width + 2 * HALO]
                present = block[np.isfinite(block).any(axis=(1, 2))]
                if len(present):
                    # Each block's far halo is replaced by the next block.
                    down, across = HALO * bool(top), HALO * bool(left)
                    found = _estimate_block(model, present, pixel)[:, down:, across:]
                    place = layers[:, top + down :, left + across :]
                    place[:, : found.shape[1], : found.shape[2]] = found
        return cls(model, grid, layers)

    def on(self, grid: Grid) -> Self:
        """Resample it to a DSM's own pixels."""
        each = [Resampler(held(layer, self.grid)) for layer in self.layers]
        layers = [heights.resampled(grid) for heights in each[:2]]
        layers += [other.nearest(grid) for other in each[2:]]
        return type(self)(self.model, grid, np.stack(layers))

    def read(self, product: Product, heights: np.ndarray, least_error: np.ndarray) -> np.ndarray:
        """Give a product's bands for these heights, which are at the stack's level."""
        output = torch.from_numpy(np.concatenate([self.layers[:-1], heights[None]]))
        bands = product.bands(product.read_out(output[None])[0].numpy(), heights, least_error)
        if isinstance(product, Correction):
            np.maximum(bands[1], self.layers[-1], out=bands[1])
        bands[:, np.isnan(heights)] = np.nan
        return bands

    def fused(self, median: np.ndarray) -> np.ndarray:
        """Give the fused heights and their bound. A lone DSM's `median` is itself, and stays."""
        return self.read(Correction(self.model, is_vote=True), median, np.zeros_like(median))


def _with_earlier_fusions(
    model: Model, members: Sequence[Member], heights: np.ndarray, grid: Grid
) -> np.ndarray:
    """Fuse the plain DSMs, and weigh that against each earlier fusion by their DSMs and bounds."""
    counts = fusions_band(members, COUNT_BAND, grid, 1) * np.isfinite(heights)
    given = fusions_band(members, ERROR_BAND, grid, np.nan)
    is_fusion = np.array([member.dsm.is_fusion for member in members])
    groups = [*np.flatnonzero(is_fusion)[:, None], np.flatnonzero(~is_fusion)]
    votes = []
    for group in filter(len, groups):
        own = heights[group]
        fused, bound = StackEstimate.of(model, own, grid).fused(Ranked.of(own).median)
        bound = np.where(np.isnan(given[group[0]] + fused), bound, given[group[0]])
        votes.append([fused, bound / BOUND_OVER_MEDIAN, counts[group].sum(axis=0)])
    fused, error = weighed(*np.stack(votes, axis=1))
    return np.stack([fused, BOUND_OVER_MEDIAN * error])


def pass_over(
    model: Model,
    members: Sequence[Member],
    layers: Mapping[str, Layer],
    grid: Grid,
    fused: Window | None,
) -> tuple[StackEstimate | None, np.ndarray | None]:
    """Run the network over a tile's grid, with its `HALO`. `layers` is as for `voting_heights`.

    Gives the estimate, unless an earlier fusion is among the members. Also gives a fusion's four
    bands on the window `fused`, if there is one.
    """
    heights = voting_heights(members, grid, layers)
    if fused is None:
        return StackEstimate.of(model, heights, grid), None
    inside = np.s_[:, *fused.toslices()]
    bands = median_bands(members, heights[inside], grid.part(fused))
    estimate = None
    if any(member.dsm.is_fusion for member in members):
        bands[[0, 2]] = _with_earlier_fusions(model, members, heights, grid)[inside]
    else:
        estimate = StackEstimate.of(model, heights, grid)
        inner = StackEstimate(model, grid.part(fused), estimate.layers[inside])
        bands[[0, 2]] = inner.fused(bands[0])
    return estimate, bands
