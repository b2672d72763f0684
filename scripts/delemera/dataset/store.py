"""The chip store: one Zarr group that xarray opens lazily. docs/stages.md gives the format."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import zarr

from delemera.config.dataset import ChipSettings
from delemera.core.errors import DelemeraError
from delemera.core.files import Record, require_format
from delemera.core.layout import Layout, context_of
from delemera.core.records import parse
from delemera.dataset.bands import HEIGHTS, Bands, LabelledChip, in_order
from delemera.dataset.splits import Split, buffer_mask

FORMAT = 1
_NOT_BANDS = ("error", "valid", "water", "counted")
# Chunks are what is decoded at once. Shards are files, and parallel file systems want few.
_CHUNK_PIXELS = 256 * 256
_CHUNKS_PER_SHARD = 64
_KEPT_CONTEXT_CHUNKS = 64  # Each is of one layer.


@dataclass(frozen=True)
class ChipLabels:
    """The coordinates along `chip`. `split` is the config's, for readers outside delemera.

    The box bounds the chip in its block's UTM zone.
    """

    scene: str
    site: str
    split: str
    block: str
    row: int
    column: int
    pixel_size: float
    box_west: float
    box_south: float
    box_east: float
    box_north: float


class LayerWriter:
    """Writes arrays of (chip, y, x) to a Zarr group, a shard at a time."""

    coordinates: ClassVar[tuple[str, ...]] = ()

    def __init__(self, path: Path, size: int) -> None:
        self._path = path
        self._size = size
        self._group = zarr.open_group(path, mode="w", zarr_format=3)
        self._chunk = max(1, _CHUNK_PIXELS // size**2)
        self._waiting: list[dict[str, np.ndarray]] = []
        self._digest = hashlib.sha256()

    def add_layers(self, layers: dict[str, np.ndarray]) -> None:
        """Append one chip's layers, each (y, x). Every chip must have the same names."""
        self._waiting.append(layers)
        for values in layers.values():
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
                    attributes={"coordinates": " ".join(self.coordinates)},
                )
            self._group[name].append(np.stack([chip[name] for chip in self._waiting]))
        self._waiting = []

    def close(self, attributes: Record) -> None:
        """Write the last shard, and then the format, the digest and these attributes."""
        if self._waiting:
            self._write_shard()
        digest = self._digest.hexdigest()[:16]
        self._group.attrs.update({"format": FORMAT, "digest": digest, **attributes})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(self._path)


class StoreWriter(LayerWriter):
    coordinates = tuple(field.name for field in fields(ChipLabels))

    def __init__(self, path: Path, size: int) -> None:
        super().__init__(path, size)
        self.labels: list[ChipLabels] = []

    def add(self, chip: LabelledChip, labels: ChipLabels) -> None:
        """Append a chip and its labels."""
        self.labels.append(labels)
        self._digest.update(repr((labels.block, labels.pixel_size)).encode())
        layers = chip.bands | {"error": chip.error, "valid": np.isfinite(chip.heights)}
        self.add_layers(layers | {"water": chip.water, "counted": chip.counted})

    def deal(self, split: Split) -> None:
        """Label each chip with its split, which may depend on what else lies on its ground."""
        names = np.array([(chip.block, chip.scene, chip.site) for chip in self.labels], str)
        parts = split.of_chips(*names.reshape(-1, 3).T).tolist()
        self.labels = [replace(chip, split=p) for chip, p in zip(self.labels, parts, strict=True)]

    def finish(self, settings: ChipSettings, split: Split) -> None:
        """Write the labels and the settings, and close the store."""
        for name, first in asdict(self.labels[0]).items():
            values = np.array([getattr(labels, name) for labels in self.labels])
            self._group.create_array(
                name,
                shape=values.shape,
                chunks=values.shape,
                dimension_names=("chip",),
                dtype=str if isinstance(first, str) else values.dtype,
            )[:] = values
        self.close({**asdict(settings), "seed": split.seed, "split_rule": asdict(split)})


class _Context(Mapping[str, np.ndarray]):
    """One chip's context. A layer is decoded only when asked for, since a variant reads few."""

    def __init__(
        self, names: list[str], read: Callable[[str], np.ndarray], offset: int, chunk: Bands | None
    ) -> None:
        self._names = names
        self._read = read
        self._offset = offset
        # The layers decoded so far, which the chunk's chips share.
        self._chunk = chunk

    def __getitem__(self, name: str) -> np.ndarray:
        chunk = {} if self._chunk is None else self._chunk
        if name not in chunk:
            chunk[name] = self._read(name)
        return np.asarray(chunk[name][self._offset])

    def __deepcopy__(self, _: object) -> "_Context":
        """Copy it without the chunk, so that a chip that is kept holds none of its neighbours."""
        return _Context(self._names, self._read, self._offset, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class ChipStore:
    """Reads whole chunks, without xarray's cost for each access.

    `split` replaces the one that the store was cut with. `digest` covers the chips, and no split.
    `context` names the kinds that are read with each chip.
    """

    def __init__(self, path: Path, split: Split | None = None, context: Iterable[str] = ()) -> None:
        if not (path / "zarr.json").is_file():
            raise DelemeraError(f"{path}: no chip store is there. Run the `chips` target first.")
        self.path = path
        # For a rehearsal, it takes the place of every sample's size.
        self.most_sampled: int | None = None
        self._group = zarr.open_group(path, mode="r")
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
        self.blocks = self._labels("block")
        self.scenes = self._labels("scene")
        # The first stores name no site.
        self.sites = (
            self._labels("site") if "site" in self._group else np.full_like(self.scenes, "")
        )
        self.splits = self.split.of_chips(self.blocks, self.scenes, self.sites)
        self._pixel_sizes = self._labels("pixel_size")
        self.corners = np.column_stack([self._labels("row"), self._labels("column")])
        self.context_digests: dict[str, str] = {}
        self._context: dict[str, Any] = {}
        for kind in context:
            self._open_context(kind)
        self._context_chunk = lru_cache(_KEPT_CONTEXT_CHUNKS)(self._read_context)
        self._tested = set(self.blocks[self.splits == "test"].tolist())

    def _open_context(self, kind: str) -> None:
        path = context_of(self.path, kind)
        group = zarr.open_group(path, mode="r") if (path / "zarr.json").is_file() else None
        if group is None or group.attrs.get("chips_digest") != self.digest:
            raise DelemeraError(
                f"{path}: is missing, or belongs to other chips. Run the `normalize` target."
            )
        require_format(path, group.attrs.get("format"), FORMAT)
        self.context_digests[kind] = group.attrs["digest"]
        self._context |= dict(group.arrays())

    def _read_context(self, start: int, name: str) -> np.ndarray:
        return np.asarray(self._context[name][start : start + self.chunk])

    @cached_property
    def _boxes(self) -> np.ndarray:
        sides = "west", "south", "east", "north"
        return np.column_stack([self._labels(f"box_{side}") for side in sides])

    def _outside_buffer(self, index: int, error: np.ndarray) -> np.ndarray:
        if not self.split.buffer or self.splits[index] != "train":
            return error
        chip = self.blocks[index], tuple(self._boxes[index]), self.size
        covered = buffer_mask(*chip, self._tested, self.block_size, self.split.buffer)
        return np.where(covered, np.float32(np.nan), error)

    def _labels(self, name: str) -> np.ndarray:
        return np.asarray(self._group[name][:])

    def indices(self, split: str) -> np.ndarray:
        """Give the indices of a split's chips."""
        return np.flatnonzero(self.splits == split)

    def sample(self, split: str, most: int | None) -> np.ndarray:
        """Give a split's indices, or always the same `most` of them."""
        indices = self.indices(split)
        most = self.most_sampled or most
        if most is None or len(indices) <= most:
            return indices
        return np.sort(np.random.default_rng(0).choice(indices, most, replace=False))

    def sample_pixels(self, split: str, pixels: int) -> np.ndarray:
        """Sample as many of a split's chips as hold about that many pixels."""
        return self.sample(split, 1 + pixels // self.size**2)

    def read_chunk(self, index: int) -> dict[int, LabelledChip]:
        """Read the chip at `index` and those stored with it, by index."""
        start = index - index % self.chunk
        read = {
            name: self._arrays[name][start : start + self.chunk]
            for name in (*self.bands, "error", "water", "counted")
        }
        read_context = partial(self._context_chunk, start)
        decoded: Bands = {}
        return {
            start + offset: LabelledChip(
                bands={name: read[name][offset] for name in self.bands},
                water=read["water"][offset],
                pixel_size=float(self._pixel_sizes[start + offset]),
                error=self._outside_buffer(start + offset, read["error"][offset]),
                counted=read["counted"][offset],
                context=_Context(list(self._context), read_context, offset, decoded),
            )
            for offset in range(len(read["error"]))
        }

    def chips(self, indices: np.ndarray) -> Iterator[LabelledChip]:
        """Yield these chips in order. Sorted indices decode each chunk once."""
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
