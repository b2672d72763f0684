"""Tiles of one site that declare different height units. Often one of them is mistaken."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader

from delemera.core.errors import InputError
from delemera.core.text import listed
from delemera.geodata.crs.ground import convert
from delemera.geodata.crs.reference import Reference, unit_warnings
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid, apply
from delemera.inputs.sources import Source

_REMEDY = "If all tiles are in one unit, set `truth_z_unit` to it."


@dataclass(frozen=True)
class Tile:
    """One file of a site's truth. `footprint` is None where the header does not give it."""

    path: Path
    reference: Reference
    footprint: Grid | None


def _odd_and_usual(tiles: list[Tile]) -> tuple[list[Tile], Reference]:
    """Find the odd tiles and the usual unit. Both kinds of foot count as one; metres win ties."""
    counts = Counter(round(tile.reference.z_scale, 4) for tile in tiles)
    scale = max(counts, key=lambda metres: (counts[metres], metres))
    odd = [tile for tile in tiles if round(tile.reference.z_scale, 4) != scale]
    return odd, next(t.reference for t in tiles if round(t.reference.z_scale, 4) == scale)


def _disagreement(tile: Tile, usual: Reference) -> str:
    return (
        f"its heights were read in {tile.reference.z_unit} ({tile.reference.z_unit_source}), and "
        f"other tiles' in {usual.z_unit} ({usual.z_unit_source})"
    )


def tile_unit_warnings(tiles: list[Tile], source: Source) -> list[str]:
    """Warn of height units that were assumed, and of tiles whose unit differs from the rest."""
    odd, usual = _odd_and_usual(tiles)
    one_of_each = {(t.reference.z_unit, t.reference.z_unit_source): t for t in reversed(tiles)}
    assumed = [w for t in one_of_each.values() for w in unit_warnings(t.path, source, t.reference)]
    return assumed + listed([f"{t.path}: {_disagreement(t, usual)}. {_REMEDY}" for t in odd])


def _across_seams(truth: DatasetReader, footprint: Grid, cells: int = 2) -> np.ndarray:
    """Sample pairs of heights just inside and just outside a tile's edges, as (2, n)."""
    grid = Grid.of(truth)
    edge = convert(footprint.crs, grid.crs, *footprint.outline(steps=50))
    places = np.array(apply(~grid.transform, *edge))
    outward = places - places.mean(axis=1, keepdims=True)
    step = cells * outward / np.abs(outward).max(axis=1, keepdims=True).clip(1e-9)
    sides = [zip(*apply(grid.transform, *places + sign * step), strict=True) for sign in (-1, 1)]
    pairs = np.array([[height for (height,) in truth.sample(side)] for side in sides])
    return pairs[:, np.isfinite(pairs).all(axis=0)]


def require_even_seams(tiles: list[Tile], truth: Path, least_step_metres: float = 2.0) -> None:
    """Refuse a tile that stands off its neighbours in its own unit, and meets them in theirs."""
    odd, usual = _odd_and_usual(tiles)
    for tile in odd:
        if tile.footprint is None:
            continue
        with open_raster(truth) as gridded:
            inside, outside = _across_seams(gridded, tile.footprint)
        step = np.abs(inside - outside)
        mended = np.abs(inside * usual.z_scale / tile.reference.z_scale - outside)
        is_mended = (step > least_step_metres) & (mended < step / 4)
        if is_mended.sum() >= max(10, len(step) / 4):
            cause = (
                f"{_disagreement(tile, usual)}. That leaves a step of "
                f"{np.median(step[is_mended]):.0f} m at its edge, so one of the units is wrong"
            )
            raise InputError(tile.path, cause, _REMEDY)
