"""The context stages: for each chip in the store, what its whole scene or other DSMs tell of it.

Each kind has a store of its own beside the chips, made only if a variant reads it.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import DelemeraError
from delemera.core.files import atomic
from delemera.core.layout import Layout
from delemera.dataset.bands import Bands
from delemera.dataset.companions import (
    Candidate,
    Companions,
    StoredHeights,
    open_companions,
    reopen_companions,
)
from delemera.dataset.copies import is_derived
from delemera.dataset.ground import Surroundings
from delemera.dataset.others import subset_summaries, summary
from delemera.dataset.scene_reader import TrainingScenes
from delemera.dataset.store import ChipStore, LayerWriter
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


def stored_candidate(layout: Layout, scene: str, file: str = "") -> Candidate:
    with _open_heights(path := layout.surface(scene)) as heights:
        return Candidate(scene, heights.grid, partial(_open_heights, path), file)


def _windows_by_scene(store: ChipStore) -> dict[str, list[Window]]:
    """In the store's order, which has each scene's chips together."""
    windows = defaultdict(list)
    for scene, (row, column) in zip(store.scenes.tolist(), store.corners.tolist(), strict=True):
        windows[scene].append(Window(column, row, store.size, store.size))
    return windows


def _surroundings(store: ChipStore, scenes: TrainingScenes) -> Iterator[Bands]:
    for name, windows in _windows_by_scene(store).items():
        with scenes.open(name) as scene:
            surroundings = Surroundings.of(scene.bands, scene.shape, scene.pixel_size)
        yield from map(surroundings.read, windows)


def _offsets(candidates: dict[str, Candidate], held_out: set[str], name: str) -> dict[str, Offset]:
    """Of a scene's companions. One that is held out accompanies only its like."""
    if is_derived(candidates[name].file):
        return {}
    barred = {name} if name in held_out else {name, *held_out}
    allowed = [candidate for candidate in candidates.values() if candidate.name not in barred]
    with candidates[name].open() as own, open_companions(own, allowed) as companions:
        return {companion.name: companion.offset for companion in companions.kept}


def _others(store: ChipStore, scenes: TrainingScenes) -> Iterator[Bands]:
    """A DSM that could not be aligned is a companion too, since only LiDAR could tell so.

    A loose pair has none.
    """
    candidates = {
        name: stored_candidate(scenes.home(name), name, scene.dsm.path)
        for name, scene in scenes.on_ground.items()
    }
    held_out = {
        name
        for name, scene in scenes.on_ground.items()
        if store.split.hold_out.names(name, scene.site)
    }
    windows = _windows_by_scene(store)
    placed = [name for name in windows if name in candidates]
    registered = map_in_processes(partial(_offsets, candidates, held_out), placed)
    offsets = dict(zip(placed, registered, strict=True))
    if not any(offsets.values()):
        raise DelemeraError(
            "A variant lists the input `others`, and no DSM in the table overlaps a different one. "
            "Add georeferenced scenes of the same ground, or take `others` out of `inputs`."
        )
    for name, own_windows in windows.items():
        rng = np.random.default_rng(list(name.encode()))
        with ExitStack() as stack:
            scene = stack.enter_context(scenes.open(name))
            companions = Companions()
            if name in offsets:
                logger.info("%s: %s", name, offsets[name])
                chosen = [(candidates[other], offset) for other, offset in offsets[name].items()]
                companions = stack.enter_context(reopen_companions(candidates[name].grid, chosen))
            for window in own_windows:
                heights = scene.heights(window)
                theirs = companions.read(window)
                yield summary(heights, theirs) | subset_summaries(heights, theirs, rng)


def write_context(
    layout: Layout, kind: str, scene_ids: list[str], pairs: Sequence[PairRecord] = ()
) -> None:
    """`kind` is `local` or `others`."""
    store = ChipStore(layout.chips())
    derive = _surroundings if kind == "local" else _others
    with (
        TrainingScenes(layout, scene_ids, pairs) as scenes,
        atomic(layout.context(kind)) as unfinished,
    ):
        writer = LayerWriter(unfinished, store.size)
        for layers in derive(store, scenes):
            writer.add_layers(layers)
        writer.close({"chips_digest": store.digest})
