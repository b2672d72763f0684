"""The context stages: for each chip in the store, what its whole scene or other DSMs tell of it.

Each kind has a store of its own beside the chips, made only if a variant reads it.
"""

import logging
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, groupby
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import DelemeraError
from delemera.core.files import atomic
from delemera.core.layout import Layout
from delemera.dataset.bands import HEIGHTS, Bands
from delemera.dataset.companions import Candidate, StoredHeights, open_companions, reopen_companions
from delemera.dataset.loose_pairs import open_loose_pairs
from delemera.dataset.others import subset_summaries, summary
from delemera.dataset.scene_reader import MappedScene, open_scene, usable_scenes
from delemera.dataset.store import ChipStore, LayerWriter
from delemera.dataset.surroundings import Surroundings
from delemera.geodata.align.arrays import Offset
from delemera.geodata.lidar.parallel import map_in_processes
from delemera.geodata.pairs.records import PairRecord
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid

logger = logging.getLogger(__name__)


@contextmanager
def _open_heights(path: Path) -> Iterator[StoredHeights]:
    with open_raster(path) as raster:
        yield StoredHeights(raster, Grid.of(raster))


def stored_candidate(layout: Layout, scene: str) -> Candidate:
    with _open_heights(path := layout.surface(scene)) as heights:
        return Candidate(scene, heights.grid, partial(_open_heights, path))


def _windows_by_scene(
    store: ChipStore, names: Container[str]
) -> Iterator[tuple[str, list[Window]]]:
    for scene, chips in groupby(range(len(store.scenes)), lambda chip: str(store.scenes[chip])):
        if scene in names:
            corners = store.corners[list(chips)].tolist()
            yield scene, [Window(column, row, store.size, store.size) for row, column in corners]


def _surroundings(
    layout: Layout, store: ChipStore, scenes: dict[str, MappedScene]
) -> Iterator[Bands]:
    for name, windows in _windows_by_scene(store, scenes):
        with open_scene(layout, scenes[name], store.bands) as scene:
            readers = {band: partial(scene.band, band) for band in store.bands}
            around = Surroundings.of(readers, scene.surface.shape, scene.pixel_size)
        yield from map(around.read, windows)


def _of_loose_pairs(
    layout: Layout, store: ChipStore, kind: str, pairs: dict[str, PairRecord]
) -> Iterator[Bands]:
    """Each has only its own pixels around it, and no companion."""
    with open_loose_pairs(layout, store.bands) as read:
        for name, windows in _windows_by_scene(store, pairs):
            pair, rng = read(pairs[name]), np.random.default_rng(0)
            if kind == "local":
                readers = {band: partial(pair.band, band) for band in store.bands}
                yield from map(
                    Surroundings.of(readers, pair.pair.shape, pair.pixel_size).read, windows
                )
                continue
            for chip in (pair.band(HEIGHTS, window) for window in windows):
                nobody = np.empty((0, *chip.shape), np.float32)
                yield summary(chip, nobody) | subset_summaries(chip, nobody, rng)


def _offsets(candidates: dict[str, Candidate], held_out: set[str], name: str) -> dict[str, Offset]:
    """Of a scene's companions. One that is held out accompanies only its like."""
    barred = {name} if name in held_out else {name, *held_out}
    allowed = [one for one in candidates.values() if one.name not in barred]
    with candidates[name].open() as own, open_companions(own, allowed) as companions:
        return {one.name: one.offset for one in companions.kept}


def _others(layout: Layout, store: ChipStore, scenes: dict[str, MappedScene]) -> Iterator[Bands]:
    """A DSM that could not be aligned is a companion too, since only LiDAR could tell so."""
    candidates = {name: stored_candidate(one.home(layout), name) for name, one in scenes.items()}
    held_out = {name for name, one in scenes.items() if store.split.hold_out.names(name, one.site)}
    windows, has_any = dict(_windows_by_scene(store, scenes)), False
    registered = map_in_processes(partial(_offsets, candidates, held_out), list(windows))
    for name, offsets in zip(windows, registered, strict=True):
        logger.info("%s: %s", name, offsets)
        has_any, rng = has_any or bool(offsets), np.random.default_rng(list(name.encode()))
        chosen = [(candidates[other], offset) for other, offset in offsets.items()]
        with candidates[name].open() as own, reopen_companions(own.grid, chosen) as companions:
            for window in windows[name]:
                chip, stack = own.read(window), companions.read(window)
                yield summary(chip, stack) | subset_summaries(chip, stack, rng)
    if not has_any:
        raise DelemeraError(
            "A variant lists the input `others`, and no DSM in the table overlaps a different one. "
            "Add georeferenced scenes of the same ground, or take `others` out of `inputs`."
        )


def write_context(
    layout: Layout, kind: str, scene_ids: list[str], pairs: Sequence[PairRecord] = ()
) -> None:
    """`kind` is `local` or `others`."""
    store = ChipStore(layout.chips())
    scenes = {scene.id: scene for scene in usable_scenes(layout, scene_ids, pairs)}
    chips = (_surroundings if kind == "local" else _others)(layout, store, scenes)
    # The store has the loose pairs last.
    if loose := {pair.id: pair for pair in pairs if pair.is_loose}:
        chips = chain(chips, _of_loose_pairs(layout, store, kind, loose))
    with atomic(layout.context(kind)) as unfinished:
        writer = LayerWriter(unfinished, store.size)
        for layers in chips:
            writer.add_layers(layers)
        writer.close({"chips_digest": store.digest})
