"""LAS, LAZ and COPC files, streamed."""

import multiprocessing
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import laspy
import lazrs
import numpy as np

from delemera.core.errors import InputError
from delemera.geodata.crs.reference import resolve_reference
from delemera.geodata.lidar.las_reference import declared_by_las
from delemera.geodata.lidar.points import CHUNK, Points, usable_points
from delemera.inputs.failures import unreadable
from delemera.inputs.sources import Source

_PART_POINTS = 500_000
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


class PartError(Exception):
    """A part could not be read by itself."""


def _seekable_step(header: laspy.LasHeader) -> int | None:
    """Points between the places where reading can start. COPC's are uneven."""
    if not header.are_points_compressed:
        return 1
    with suppress(*_READ_FAILURES):
        for record in header.vlrs.get("LasZipVlr"):
            layout = lazrs.LazVlr(record.record_data)
            return None if layout.uses_variable_size_chunks() else int(layout.chunk_size())
    return None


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
        self.reference = resolve_reference(path, source, declared_by_las(header), is_cloud=True)
        self._step = _seekable_step(header)
        bounds = np.array([*header.mins[:2], *header.maxs[:2]]) * self.reference.xy_scale
        is_known = np.isfinite(bounds).all() and (bounds[2:] > bounds[:2]).all()
        self.bounds = tuple(bounds.tolist()) if is_known and not self.reference.geocentric else None

    @contextmanager
    def _open(self) -> Iterator[laspy.LasReader]:
        # The decoder's own threads do not survive a fork.
        backend = laspy.LazBackend.Lazrs if multiprocessing.parent_process() else None
        try:
            reader = laspy.open(self.path, laz_backend=backend, decompression_selection=_FIELDS)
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

    def parts(self) -> list[range | None]:
        if not self._step or not self.count or self.count <= _PART_POINTS:
            return [None]
        size = max(_PART_POINTS // self._step, 1) * self._step
        return [range(start, min(start + size, self.count)) for start in range(0, self.count, size)]

    def chunks(
        self, dropped: Counter[str], size: int = CHUNK, part: range | None = None
    ) -> Iterator[Points]:
        with self._open() as reader:
            read, end = (part.start, part.stop) if part else (0, reader.header.point_count)
            while read < end:
                try:
                    if reader.points_read != read:
                        reader.seek(read)
                    chunk = reader.read_points(min(size, end - read))
                except _READ_FAILURES as error:
                    raise (PartError() if part else self._miscounted(read, error)) from error
                if len(chunk) == 0:
                    raise PartError() if part else self._miscounted(read)
                read += len(chunk)
                yield self._usable(chunk, dropped)

    def _usable(self, chunk: laspy.ScaleAwarePointRecord, dropped: Counter[str]) -> Points:
        x, y, z = (
            chunk.array[name] * scale for name, scale in zip("XYZ", chunk.scales, strict=True)
        )
        for values, offset in zip((x, y, z), chunk.offsets, strict=True):
            np.add(values, offset, out=values)
        stored = Points(x, y, z, np.ascontiguousarray(chunk.classification))
        stored = stored.without(np.asarray(chunk.withheld, bool), "withheld", dropped)
        return usable_points(stored, self.reference, self._nodata, dropped)
