"""The context stages: for each chip in the store, what its whole scene or other DSMs tell of it.

Each kind has a store of its own beside the chips, made only if a variant reads it.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import DelemeraError
from delemera.core.files import atomic
from delemera.core.layout import Layout
from delemera.dataset.bands import Bands
from delemera.dataset.companions import Candidate, StoredHeights, open_companions
from delemera.dataset.others import subset_summaries, summary
from delemera.dataset.scene_reader import MappedScene, open_scene
from delemera.dataset.store import ChipStore, LayerWriter
from delemera.dataset.surroundings import Surroundings
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid

logger = logging.getLogger(__name__)


@contextmanager
def _open_heights(path: Path) -> Iterator[StoredHeights]:
    with open_raster(path) as raster:
        yield StoredHeights(raster, Grid.of(raster))


def _windows_by_scene(store: ChipStore) -> Iterator[tuple[str, list[Window]]]:
    for scene, chips in groupby(range(len(store.scenes)), lambda chip: str(store.scenes[chip])):
        corners = store.corners[list(chips)].tolist()
        yield scene, [Window(column, row, store.size, store.size) for row, column in corners]


def _surroundings(layout: Layout, store: ChipStore) -> Iterator[Bands]:
    for name, windows in _windows_by_scene(store):
        with open_scene(layout, MappedScene.read(layout, name), store.bands) as scene:
            readers = {band: partial(scene.band, band) for band in store.bands}
            around = Surroundings.of(readers, scene.surface.shape, scene.pixel_size)
        yield from map(around.read, windows)


def _others(layout: Layout, store: ChipStore, scene_ids: list[str]) -> Iterator[Bands]:
    """A DSM that could not be aligned is a companion too, since only LiDAR could tell so."""
    candidates, held_out, has_any = {}, set(), False
    for scene in (MappedScene.read(layout, name) for name in scene_ids):
        if scene.status != "skipped":
            with _open_heights(path := layout.surface(scene.id)) as heights:
                candidates[scene.id] = Candidate(
                    scene.id, heights.grid, partial(_open_heights, path)
                )
            if store.split.holds_out(scene.id, scene.site):
                held_out.add(scene.id)
    for name, windows in _windows_by_scene(store):
        barred = {name} if name in held_out else {name, *held_out}
        allowed = [one for one in candidates.values() if one.name not in barred]
        rng = np.random.default_rng(list(name.encode()))
        with candidates[name].open() as own, open_companions(own, allowed) as companions:
            logger.info("%s: %s", name, {one.name: one.offset for one in companions.kept})
            has_any = has_any or bool(companions.kept)
            for window in windows:
                chip, stack = own.read(window), companions.read(window)
                yield summary(chip, stack) | subset_summaries(chip, stack, rng)
    if not has_any:
        raise DelemeraError(
            "A variant lists the input `others`, and no DSM in the table overlaps a different one. "
            "Add more DSMs of the same ground, or take `others` out of `inputs`."
        )


def write_context(layout: Layout, kind: str, scene_ids: list[str]) -> None:
    """`kind` is `local` or `others`."""
    store = ChipStore(layout.chips())
    chips = _surroundings(layout, store) if kind == "local" else _others(layout, store, scene_ids)
    with atomic(layout.context(kind)) as unfinished:
        writer = LayerWriter(unfinished, store.size)
        for layers in chips:
            writer.add_layers(layers)
        writer.close({"chips_digest": store.digest})
