"""The chip store: one Zarr group that xarray opens lazily. docs/stages.md gives the format."""

import hashlib
import warnings
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from delemera.core.errors import DelemeraError
from delemera.core.files import Record, require_format
from delemera.core.layout import Layout

FORMAT = 1
SPLITS = ("train", "validation", "test")
Chip = dict[str, np.ndarray]
# Chunks are what is decoded at once. Shards are files, and parallel file systems want few.
_CHUNK_PIXELS, _CHUNKS_PER_SHARD = 256 * 256, 64


class StoreWriter:
    def __init__(self, path: Path, size: int) -> None:
        self._path, self._size = path, size
        self._group = zarr.open_group(path, mode="w", zarr_format=3)
        self._chunk = max(1, _CHUNK_PIXELS // size**2)
        self._waiting: list[Chip] = []
        self._labels: list[Record] = []
        self._digest = hashlib.sha256()

    def add(self, chip: Chip, labels: Record) -> None:
        self._waiting.append(chip)
        self._labels.append(labels)
        self._digest.update(repr((labels["split"], labels["block"], labels["pixel_size"])).encode())
        for values in chip.values():
            self._digest.update(np.ascontiguousarray(values).data)
        if len(self._waiting) == self._chunk * _CHUNKS_PER_SHARD:
            self._write_shard()

    def _write_shard(self) -> None:
        side = (self._size, self._size)
        for name, first in self._waiting[0].items():
            if name not in self._group:
                self._group.create_array(
                    name, shape=(0, *side), dtype=first.dtype, chunks=(self._chunk, *side),
                    shards=(self._chunk * _CHUNKS_PER_SHARD, *side),
                    fill_value=np.nan if first.dtype.kind == "f" else False,
                    dimension_names=("chip", "y", "x"),
                    attributes={"coordinates": " ".join(self._labels[0])},
                )  # fmt: skip
            self._group[name].append(np.stack([chip[name] for chip in self._waiting]))
        self._waiting = []

    def finish(self, attributes: Record) -> None:
        if self._waiting:
            self._write_shard()
        for name, first in self._labels[0].items():
            values = np.array([labels[name] for labels in self._labels])
            self._group.create_array(
                name, shape=values.shape, chunks=values.shape, dimension_names=("chip",),
                dtype=str if isinstance(first, str) else values.dtype,
            )[:] = values  # fmt: skip
        digest = self._digest.hexdigest()[:16]
        self._group.attrs.update({"format": FORMAT, "digest": digest, **attributes})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(self._path)


class StoreReader:
    """Reads whole chunks, without xarray's cost for each access."""

    def __init__(self, path: Path) -> None:
        if not (path / "zarr.json").is_file():
            raise DelemeraError(f"{path}: no chip store is there. Run the `chips` target first.")
        self._group = zarr.open_group(path, mode="r")
        self.attributes = dict(self._group.attrs)
        require_format(path, self.attributes.get("format"), FORMAT)
        self._arrays = {name: array for name, array in self._group.arrays() if array.ndim == 3}
        self.orthos = [side for side in ("left", "right") if side in self._arrays]
        self.chunk, self.size, _ = self._arrays["dsm"].chunks
        self._splits, self._pixel_sizes = self._group["split"][:], self._group["pixel_size"][:]

    def indices(self, split: str) -> np.ndarray:
        return np.flatnonzero(self._splits == split)

    def labels(self, name: str) -> np.ndarray:
        """Every chip's `scene`, `block` or `split`."""
        return np.asarray(self._group[name][:])

    def sample(self, split: str, most: int | None) -> np.ndarray:
        """A split's indices, or always the same `most` of them."""
        indices = self.indices(split)
        if most is None or len(indices) <= most:
            return indices
        return np.sort(np.random.default_rng(0).choice(indices, most, replace=False))

    def read_chunk(self, index: int) -> dict[int, Chip]:
        """The chip at `index` and those stored with it, by index."""
        start = index - index % self.chunk
        bands = {name: array[start : start + self.chunk] for name, array in self._arrays.items()}
        bands["pixel_size"] = self._pixel_sizes[start : start + self.chunk]
        return {
            start + offset: {name: values[offset] for name, values in bands.items()}
            for offset in range(len(bands["dsm"]))
        }

    def chips(self, indices: np.ndarray) -> Iterator[Chip]:
        held: dict[int, Chip] = {}
        for index in indices.tolist():
            if index not in held:
                held = self.read_chunk(index)
            yield held[index]


def open_chips(results: str | PathLike[str] = "results") -> Any:
    """Open a run's chips as a lazy `xarray.Dataset` with dimensions (chip, y, x)."""
    import xarray

    path = Layout(Path(results)).chips()
    StoreReader(path)
    return xarray.open_zarr(path)
