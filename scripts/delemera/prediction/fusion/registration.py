"""DSMs registered to each other, with no LiDAR."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from rasterio.windows import Window

from delemera.dataset.companions import registered, windows_over
from delemera.dataset.copies import is_copy
from delemera.dataset.derived import known_median
from delemera.geodata.align.arrays import Offset
from delemera.geodata.raster.grid import Grid
from delemera.prediction.fusion.pieces import Piece, box_of, shared_areas

_REFERENCES, _PROBES = 5, 16
_COMPARED_SIDE = 128
_COMPARED_PIECES = 8


@dataclass(frozen=True)
class _Consensus:
    """The median of a few registered DSMs, which has fewer blunders than any of them."""

    pieces: list[Piece]
    boxes: np.ndarray
    grid: Grid

    def read(self, window: Window) -> np.ndarray:
        areas = shared_areas(self.boxes, box_of(window))
        # Those that cover much of the window, in the order in which they were placed.
        chosen = np.flatnonzero(areas >= areas.max() / 2)[:_REFERENCES]
        return known_median(np.stack([self.pieces[index].read(window) for index in chosen]))


def _offset(piece: Piece, group: list[Piece], boxes: np.ndarray) -> Offset | None:
    """Measured where it shares most ground with one of the group."""
    nearest = boxes[np.argmax(shared_areas(boxes, piece.box))]
    corners = np.maximum(nearest, piece.box)[:2], np.minimum(nearest, piece.box)[2:]
    columns, rows = np.meshgrid(*np.linspace(*corners, _PROBES).T)
    windows = windows_over(piece.grid, columns.ravel(), rows.ravel())
    found = registered(piece.id, piece, _Consensus(group, boxes, piece.grid), windows)
    return found.offset if found else None


def _grown(waiting: list[Piece], advance: Callable[[], object]) -> list[Piece]:
    """The first that waits, and all that a chain of overlaps ties to it. They leave `waiting`."""
    group, neighbours_tried = [waiting.pop(0)], dict[str, int]()
    boxes, size = group[0].box[None], 0
    advance()
    while size < len(group):
        size, left = len(group), []
        for piece in waiting:
            neighbours, offset = int(np.count_nonzero(shared_areas(boxes, piece.box))), None
            if neighbours > neighbours_tried.get(piece.id, 0):
                neighbours_tried[piece.id], offset = neighbours, _offset(piece, group, boxes)
            if offset is None:
                left.append(piece)
                continue
            group.append(replace(piece, offset=offset))
            boxes = np.vstack([boxes, piece.box])
            advance()
        waiting[:] = left
    return group


def _middle(values: Sequence[float]) -> float:
    """The median. Of two it is the earlier one, since their mean may lie between two datums."""
    order = np.argsort(values, kind="stable")
    return values[min(order[(len(values) - 1) // 2], order[len(values) // 2])]


def _centred(group: list[Piece]) -> list[Piece]:
    """Each DSM's position has an error of its own, so their median is nearer the truth."""
    measured = [piece.offset for piece in group if piece.offset.determined]
    dx, dy = _middle([one.dx for one in measured]), _middle([one.dy for one in measured])
    dz = _middle([piece.offset.dz for piece in group])

    def moved(old: Offset) -> Offset:
        return Offset(old.dx - dx, old.dy - dy, old.dz - dz, old.determined)

    return [replace(piece, offset=moved(piece.offset)) for piece in group]


def _repeats(piece: Piece, other: Piece) -> bool:
    corner = np.maximum(piece.moved_box, other.moved_box)[:2]
    far_corner = np.minimum(piece.moved_box, other.moved_box)[2:]
    width, height = np.minimum(far_corner - corner, _COMPARED_SIDE).astype(int).tolist()
    if min(width, height) <= 0:
        return False
    left, top = ((corner + far_corner - [width, height]) // 2).astype(int).tolist()
    window = Window(left, top, width, height)
    return is_copy(piece.read(window), other.read(window))


def _with_copies_marked(group: list[Piece]) -> list[Piece]:
    """A copy is rated as its original is, so only those just before it in rank are compared."""
    marked: list[Piece] = []
    for piece in group:
        originals = [other for other in marked if other.copy_of is None][-_COMPARED_PIECES:]
        original = next((other for other in originals if _repeats(piece, other)), None)
        marked.append(replace(piece, copy_of=original))
    return marked


def register_pieces(pieces: list[Piece], advance: Callable[[], object]) -> list[list[Piece]]:
    """Takes them unmoved and the best first. Returns groups that share no ground."""
    waiting, groups = list(pieces), []
    while waiting:
        groups.append(_with_copies_marked(_centred(_grown(waiting, advance))))
    return groups
