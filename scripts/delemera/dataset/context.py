"""The context stages: for each chip in the store, what its whole scene or other DSMs tell of it.

Each kind has a store of its own beside the chips, made only if a variant reads it.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace

import numpy as np
from rasterio.windows import Window

from delemera.cluster.pool import ThreadPool
from delemera.core.errors import DelemeraError
from delemera.core.files import atomic
from delemera.core.layout import Layout
from delemera.dataset.bands import Bands
from delemera.dataset.ground import Surroundings
from delemera.dataset.others import subset_summaries, summary
from delemera.dataset.scene_reader import TrainingScenes
from delemera.dataset.store import ChipStore, LayerWriter
from delemera.geodata.pairs.records import PairRecord
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.stack.companions import Companions, companions_of
from delemera.stack.members import Stack
from delemera.stack.registration import Survey
from delemera.stack.sources import UnusableDsms, lineage_of

logger = logging.getLogger(__name__)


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


def _stack_of(scenes: TrainingScenes, names: Iterable[str]) -> Stack:
    """Of the heights as the stages stored them. Whether `fuse` made one, its own file tells."""
    pool = ThreadPool.of()
    stored = [
        Scene(name, "", Source("dsm", str(scenes.home(name).surface(name)), None, "m", math.nan))
        for name in names
    ]
    survey = Survey.of(stored, pool)
    survey.dsms = [
        replace(dsm, made_from=lineage_of(scenes.on_ground[dsm.id].dsm.path)[0])
        for dsm in survey.dsms
    ]
    stack = survey.registered(pool)
    if survey.skipped:
        raise UnusableDsms(survey.skipped)
    return stack


def _companions(store: ChipStore, scenes: TrainingScenes, names: Set[str]) -> dict[str, Companions]:
    """A scene that is held out accompanies only its like, and moves no other."""
    held_out = {
        name
        for name, scene in scenes.on_ground.items()
        if store.split.hold_out.names(name, scene.site)
    }
    found: dict[str, Companions] = {}
    for own, barred in (names - held_out, held_out), (names & held_out, set()):
        if own:
            stack = _stack_of(scenes, [name for name in scenes.on_ground if name not in barred])
            found |= {name: companions_of(stack, stack.by_id[name]) for name in own}
    return found


def _others(store: ChipStore, scenes: TrainingScenes) -> Iterator[Bands]:
    """A DSM that could not be aligned is a companion too, since only LiDAR could tell so.

    A loose pair has none.
    """
    windows = _windows_by_scene(store)
    companions = _companions(store, scenes, windows.keys() & scenes.on_ground.keys())
    if not any(own.kept for own in companions.values()):
        raise DelemeraError(
            "A variant lists the input `others`, and no DSM in the table overlaps a different one. "
            "Add georeferenced scenes of the same ground, or take `others` out of `inputs`."
        )
    for name, own_windows in windows.items():
        rng = np.random.default_rng(list(name.encode()))
        own = companions.get(name, Companions())
        logger.info("%s: %s", name, {other.id: other.offset for other in own.kept})
        reader = own.reader()
        with scenes.open(name) as scene:
            for window in own_windows:
                heights = scene.heights(window)
                theirs = reader.read(window)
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
