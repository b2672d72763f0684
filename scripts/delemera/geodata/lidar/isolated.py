"""Unclassified noise: returns that float far above or below everything near them."""

from functools import cached_property

import numpy as np

COLUMN_CELLS = 4
_LAYERS = 64
_LEAST_SHARE = 0.15
_FEW_POINTS = 5
_FEWEST_INNER_COLUMNS, _SEEN_THROUGH = 4, 0.9


def _is_seen_through(body: np.ndarray, is_solid: np.ndarray) -> np.ndarray:
    """By label: whether a body has another under nearly all of it. A roof hides its ground."""
    from scipy import ndimage

    solid = np.where(is_solid[body], body, 0)
    lowest = np.take_along_axis(solid, (solid > 0).argmax(axis=2)[..., None], axis=2)
    labels, voxels_above = np.unique(solid[(solid > 0) & (solid != lowest)], return_counts=True)
    found = np.zeros_like(is_solid)
    for label in labels[voxels_above >= _FEWEST_INNER_COLUMNS]:
        # The columns on a roof's rim hold ground too, so only those within it tell.
        inner = ndimage.binary_erosion((body == label).any(axis=2), np.ones((3, 3)))
        if inner.sum() >= _FEWEST_INNER_COLUMNS:
            found[label] = np.mean(lowest[inner] != label) >= _SEEN_THROUGH
    return found


class Voxels:
    """Point counts in columns of cells, in layers `gap` high.

    Voxels that touch form a body. A mast or a tower's roof is joined to the ground by its other
    returns, or fills its own columns. Birds and multipath are a small part of theirs, and cloud
    has the ground under it.
    """

    def __init__(self, shape: tuple[int, ...], low: float, high: float, gap: float) -> None:
        self._layer_metres = max(gap, (high - low) / _LAYERS)
        self._lowest = int(low // self._layer_metres)
        layers = int(high // self._layer_metres) - self._lowest + 1
        rows, columns = (-(-side // COLUMN_CELLS) for side in shape)
        self._counts = np.zeros((rows, columns, layers), np.int64)

    def index(self, row: np.ndarray, column: np.ndarray, z: np.ndarray) -> np.ndarray:
        _, columns, layers = self._counts.shape
        layer = np.floor(z.astype(np.float64) / self._layer_metres).astype(np.int64) - self._lowest
        place = row // COLUMN_CELLS * columns + column // COLUMN_CELLS
        index: np.ndarray = place * layers + layer.clip(0, layers - 1)
        return index

    def add(self, index: np.ndarray) -> None:
        np.add.at(self._counts.reshape(-1), index, 1)

    @cached_property
    def floating(self) -> np.ndarray:
        """Whether each voxel, by `index`, belongs to a floating body."""
        from scipy import ndimage  # Slow to import, and most blocks never come here.

        counts = self._counts
        body, _ = ndimage.label(counts > 0, np.ones((3, 3, 3)))
        row, column, layer = np.nonzero(body)
        label, held = body[row, column, layer], counts[row, column, layer]
        points = np.bincount(label, held)
        # Each voxel takes its part of its column, so that a body's sum counts each column once.
        column_total = counts.sum(axis=2)[row, column]
        place = (label.astype(np.int64) * counts.shape[0] + row) * counts.shape[1] + column
        _, group, voxels_in_column = np.unique(place, return_inverse=True, return_counts=True)
        around = np.bincount(label, column_total / voxels_in_column[group])
        is_floating = points < _LEAST_SHARE * around
        is_floating |= _is_seen_through(body, (points > _FEW_POINTS) & ~is_floating)

        # Over water there is nothing in the column, so a few points are held to the nearest land.
        is_solid = (points > _FEW_POINTS) & ~is_floating
        solid = is_solid[body] & (body > 0)
        if solid.any():
            nearest = ndimage.distance_transform_edt(
                ~solid.any(axis=2), return_distances=False, return_indices=True
            )
            within_reach = ndimage.maximum_filter1d(solid, 3, axis=2)
            is_held = within_reach[nearest[0][row, column], nearest[1][row, column], layer]
            is_floating |= (points <= _FEW_POINTS) & (np.bincount(label, is_held) == 0)
        is_floating[0] = False
        floating: np.ndarray = is_floating[body].reshape(-1)
        return floating
