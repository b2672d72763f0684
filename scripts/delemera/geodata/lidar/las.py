"""LAS, LAZ and COPC files, streamed."""

import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import laspy
import lazrs
import numpy as np

from delemera.core.errors import InputError
from delemera.geodata.crs.reference import resolve_reference
from delemera.geodata.lidar.las_reference import declared_by_las
from delemera.geodata.lidar.points import CHUNK, drop, is_void, make_points
from delemera.inputs.failures import unreadable
from delemera.inputs.sources import Source

WATER_CLASS = 9
_NOISE_CLASSES = (7, 18)
_READ_FAILURES = (
    laspy.LaspyException,
    lazrs.LazrsError,
    ValueError,
    OSError,
    EOFError,
    OverflowError,
    struct.error,
)
_FIELDS = (
    laspy.DecompressionSelection.base()
    .decompress_z()
    .decompress_classification()
    .decompress_flags()
)


class LasFile:
    def __init__(self, path: Path, source: Source) -> None:
        self.path, self._nodata = path, source.nodata
        with self._open() as reader:
            header = reader.header
        self.count: int | None = header.point_count
        if not header.are_points_compressed:
            end = min(header.start_of_first_evlr or 2**63, path.stat().st_size)
            room = max(end - header.offset_to_point_data, 0) // header.point_format.size
            if room < header.point_count or (room and not header.point_count):
                raise self._miscounted(room)
        self.reference = resolve_reference(path, source, declared_by_las(header))
        bounds = np.array([*header.mins[:2], *header.maxs[:2]]) * self.reference.xy_scale
        self.bounds = tuple(bounds.tolist()) if (bounds[2:] > bounds[:2]).all() else None

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            reader = laspy.open(self.path, decompression_selection=_FIELDS)
        except _READ_FAILURES as error:
            cause = f"cannot be opened as LAS or LAZ ({error})"
            raise unreadable(self.path, error, cause) from error
        with reader:
            yield reader

    def _miscounted(self, found: int, error: Exception | None = None) -> InputError:
        cause = (
            f"is truncated or damaged: its header promises {self.count} points, "
            f"and {found} could be read"
        )
        return unreadable(self.path, error or EOFError(), cause)

    def require_last_point(self) -> None:
        with self._open() as reader, suppress(*_READ_FAILURES):
            reader.seek(max(reader.header.point_count - 1, 0))
            if len(reader.read_points(1)):
                return
        # Some sound files cannot seek. Reading them through settles it, and gives both counts.
        for _ in self.chunks(Counter()):
            pass

    def chunks(self, dropped: Counter[str], size: int = CHUNK) -> Iterator[np.ndarray]:
        read = 0
        with self._open() as reader:
            while read < reader.header.point_count:
                try:
                    chunk = reader.read_points(size)
                except _READ_FAILURES as error:
                    raise self._miscounted(read, error) from error
                if len(chunk) == 0:
                    raise self._miscounted(read)
                read += len(chunk)
                yield self._usable(chunk, dropped)

    def _usable(self, chunk: Any, dropped: Counter[str]) -> np.ndarray:
        x, y, z, classes = (np.asarray(chunk[name]) for name in ("x", "y", "z", "classification"))
        points = make_points(x, y, z, classes == WATER_CLASS, self.reference)
        keep = np.ones(len(points), bool)
        drop(keep, np.isin(classes, _NOISE_CLASSES), "noise", dropped)
        drop(keep, np.asarray(chunk.withheld, bool), "withheld", dropped)
        drop(keep, is_void(points, z, self._nodata), "void", dropped)
        return points if keep.all() else points[keep]
