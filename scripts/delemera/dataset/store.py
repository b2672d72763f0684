"""The chip store: one Zarr group that xarray opens lazily. docs/stages.md gives the format."""

import hashlib
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from delemera.config.dataset import ChipSettings
from delemera.core.errors import DelemeraError
from delemera.core.files import require_format
from delemera.core.layout import Layout
from delemera.core.records import parse
from delemera.dataset.bands import HEIGHTS, LabelledChip, in_order
from delemera.dataset.splits import Split

FORMAT = 1
_NOT_BANDS = ("error", "valid", "water", "counted")
# Chunks are what is decoded at once. Shards are files, and parallel file systems want few.
_CHUNK_PIXELS, _CHUNKS_PER_SHARD = 256 * 256, 64


@dataclass(frozen=True)
class ChipLabels:
    """The coordinates along `chip`. `split` is the config's, for readers outside delemera."""

    scene: str
    site: str
    split: str
    block: str
    row: int
    column: int
    pixel_size: float


class StoreWriter:
    def __init__(self, path: Path, size: int) -> None:
        self._path, self._size = path, size
        self._group = zarr.open_group(path, mode="w", zarr_format=3)
        self._chunk = max(1, _CHUNK_PIXELS // size**2)
        self._waiting: list[dict[str, np.ndarray]] = []
        self._labels: list[ChipLabels] = []
        self._digest = hashlib.sha256()

    def add(self, chip: LabelledChip, labels: ChipLabels) -> None:
        layers = chip.bands | {"error": chip.error, "valid": np.isfinite(chip.heights)}
        self._waiting.append(layers | {"water": chip.water, "counted": chip.counted})
        self._labels.append(labels)
        self._digest.update(repr((labels.block, labels.pixel_size)).encode())
        for values in self._waiting[-1].values():
            self._digest.update(np.ascontiguousarray(values).data)
        if len(self._waiting) == self._chunk * _CHUNKS_PER_SHARD:
            self._write_shard()

    def _write_shard(self) -> None:
        side = (self._size, self._size)
        for name, first in self._waiting[0].items():
            if name not in self._group:
                self._group.create_array(
                    name,
                    shape=(0, *side),
                    dtype=first.dtype,
                    chunks=(self._chunk, *side),
                    shards=(self._chunk * _CHUNKS_PER_SHARD, *side),
                    fill_value=np.nan if first.dtype.kind == "f" else False,
                    dimension_names=("chip", "y", "x"),
                    attributes={"coordinates": " ".join(f.name for f in fields(ChipLabels))},
                )
            self._group[name].append(np.stack([chip[name] for chip in self._waiting]))
        self._waiting = []

    def finish(self, settings: ChipSettings, split: Split) -> None:
        if self._waiting:
            self._write_shard()
        for name, first in asdict(self._labels[0]).items():
            values = np.array([getattr(labels, name) for labels in self._labels])
            self._group.create_array(
                name,
                shape=values.shape,
                chunks=values.shape,
                dimension_names=("chip",),
                dtype=str if isinstance(first, str) else values.dtype,
            )[:] = values
        made_with = {**asdict(settings), "seed": split.seed, "split_rule": asdict(split)}
        digest = self._digest.hexdigest()[:16]
        self._group.attrs.update({"format": FORMAT, "digest": digest, **made_with})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(self._path)


class ChipStore:
    """Reads whole chunks, without xarray's cost for each access.

    `split` replaces the one that the store was cut with. `digest` covers the chips, and no split.
    """

    def __init__(self, path: Path, split: Split | None = None) -> None:
        if not (path / "zarr.json").is_file():
            raise DelemeraError(f"{path}: no chip store is there. Run the `chips` target first.")
        self.path, self._group = path, zarr.open_group(path, mode="r")
        attributes = dict(self._group.attrs)
        require_format(path, attributes.get("format"), FORMAT)
        self.digest: str = attributes["digest"]
        self.block_size: float = attributes["block_size"]
        self.has_holes: bool = attributes["min_valid"] < 1
        plain_rule = {"shares": attributes["split"], "seed": attributes["seed"]}
        self.split = split or parse(Split, attributes.get("split_rule", plain_rule))
        self._arrays = {name: array for name, array in self._group.arrays() if array.ndim == 3}
        self.bands = in_order(self._arrays.keys() - _NOT_BANDS)
        self.chunk: int = self._arrays[HEIGHTS].chunks[0]
        self.size: int = self._arrays[HEIGHTS].shape[1]
        self.blocks, self.scenes = self._labels("block"), self._labels("scene")
        # The first stores name no site.
        self.sites = (
            self._labels("site") if "site" in self._group else np.full_like(self.scenes, "")
        )
        self.splits = self.split.of_chips(self.blocks, self.scenes, self.sites)
        self._pixel_sizes = self._labels("pixel_size")

    def _labels(self, name: str) -> np.ndarray:
        return np.asarray(self._group[name][:])

    def indices(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def sample(self, split: str, most: int | None) -> np.ndarray:
        """A split's indices, or always the same `most` of them."""
        indices = self.indices(split)
        if most is None or len(indices) <= most:
            return indices
        return np.sort(np.random.default_rng(0).choice(indices, most, replace=False))

    def read_chunk(self, index: int) -> dict[int, LabelledChip]:
        """The chip at `index` and those stored with it, by index."""
        start = index - index % self.chunk
        read = {
            name: self._arrays[name][start : start + self.chunk]
            for name in (*self.bands, "error", "water", "counted")
        }
        return {
            start + offset: LabelledChip(
                bands={name: read[name][offset] for name in self.bands},
                water=read["water"][offset],
                pixel_size=float(self._pixel_sizes[start + offset]),
                error=read["error"][offset],
                counted=read["counted"][offset],
            )
            for offset in range(len(read["error"]))
        }

    def chips(self, indices: np.ndarray) -> Iterator[LabelledChip]:
        held: dict[int, LabelledChip] = {}
        for index in indices.tolist():
            if index not in held:
                held = self.read_chunk(index)
            yield held[index]


def open_chips(results: str | PathLike[str] = "results") -> Any:
    """Open a run's chips as a lazy `xarray.Dataset` with dimensions (chip, y, x)."""
    import xarray

    path = Layout(Path(results)).chips()
    ChipStore(path)
    return xarray.open_zarr(path)
