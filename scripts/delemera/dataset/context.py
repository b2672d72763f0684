"""The context stages: for each chip in the store, what its whole scene or other DSMs tell of it.

Each kind has a store of its own beside the chips, made only if a variant reads it.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from rasterio.windows import Window

from delemera.cluster.pool import ThreadPool
from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import atomic
from delemera.core.layout import Layout
from delemera.core.warnings import warn
from delemera.dataset.bands import Bands
from delemera.dataset.ground import Surroundings
from delemera.dataset.others import companion_layers, subset_summaries, summary
from delemera.dataset.scene_reader import TrainingScenes
from delemera.dataset.store import ChipStore, LayerWriter
from delemera.geodata.pairs.records import PairRecord
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.stack.companions import ENOUGH, Companions, companions_of
from delemera.stack.registration import register
from delemera.stack.sources import Dsm, lineage_of, survey

logger = logging.getLogger(__name__)


def _windows_by_scene(store: ChipStore) -> dict[str, list[Window]]:
    """List each scene's chips, in the store's order, which has them together."""
    windows = defaultdict(list)
    for scene, (row, column) in zip(store.scenes.tolist(), store.corners.tolist(), strict=True):
        windows[scene].append(Window(column, row, store.size, store.size))
    return windows


def _surroundings(store: ChipStore, scenes: TrainingScenes) -> Iterator[Bands]:
    for name, windows in _windows_by_scene(store).items():
        with scenes.open(name) as scene:
            surroundings = Surroundings.of(scene.bands, scene.shape, scene.pixel_size)
        yield from map(surroundings.read, windows)


@dataclass(frozen=True)
class Hint:
    """What a row of the table tells registration."""

    exclude: str | None = None
    known_shift: tuple[float, float] | None = None


def _surveyed(scenes: TrainingScenes, hints: Mapping[str, Hint], name: str) -> Dsm:
    """Survey the heights that the stages stored. The user's file tells if `fuse` made them."""
    hint = hints.get(name, Hint())
    stored = Source("dsm", str(scenes.home(name).surface(name)), z_unit="m", nodata=math.nan)
    row = Scene(name, "", stored, known_shift=hint.known_shift)
    dsm = survey(replace(row, exclude=hint.exclude))
    # A mask with no georeferencing lies on the DSM's own pixels, which a warp has replaced.
    if isinstance(dsm, InputError) and hint.exclude:
        warn(f"{name} was registered to its companions without its `exclude`: {dsm}")
        dsm = survey(row)
    if isinstance(dsm, InputError):
        raise dsm
    return replace(dsm, made_from=lineage_of(scenes.on_ground[name].dsm.path)[0])


def _companions(
    store: ChipStore, scenes: TrainingScenes, hints: Mapping[str, Hint], names: Set[str]
) -> dict[str, Companions]:
    """Find companions. A held-out scene accompanies only held-out ones, and moves no other."""
    hold_out = store.split.hold_out
    held_out = {s.id for s in scenes.on_ground.values() if hold_out.names(s.id, s.site)}
    pool = ThreadPool.of()
    dsms = pool.map(partial(_surveyed, scenes, hints), list(scenes.on_ground), "surveying")
    found: dict[str, Companions] = {}
    for own, barred in (names - held_out, held_out), (names & held_out, set()):
        if own:
            stack = register([dsm for dsm in dsms if dsm.id not in barred], pool)
            found |= {name: companions_of(stack, stack.by_id[name]) for name in own}
    return found


def _others(hints: Mapping[str, Hint], store: ChipStore, scenes: TrainingScenes) -> Iterator[Bands]:
    """Yield each chip's layers from its companions. A loose pair has none.

    A DSM that could not be aligned is a companion too, since only LiDAR could tell so.
    """
    windows = _windows_by_scene(store)
    companions = _companions(store, scenes, hints, windows.keys() & scenes.on_ground.keys())
    if not any(own.kept for own in companions.values()):
        raise DelemeraError(
            "A variant lists the input `others`, and no DSM in the table overlaps a different one. "
            "Add georeferenced scenes of the same ground, or take `others` out of `inputs`."
        )
    depth = min(ENOUGH, max(len(own.kept) for own in companions.values()))
    for name, own_windows in windows.items():
        rng = np.random.default_rng(list(name.encode()))
        own = companions.get(name, Companions())
        logger.info("%s: %s", name, {other.id: other.offset for other in own.kept})
        reader = own.reader()
        with scenes.open(name) as scene:
            for window in own_windows:
                heights = scene.heights(window)
                theirs = reader.read(window)
                layers = summary(heights, theirs) | subset_summaries(heights, theirs, rng)
                yield layers | companion_layers(theirs, depth)


def write_context(
    layout: Layout,
    kind: str,
    scene_ids: list[str],
    pairs: Sequence[PairRecord] = (),
    hints: Mapping[str, Hint] | None = None,
) -> None:
    """Write the store of one `kind` of context, `local` or `others`, beside the chips."""
    store = ChipStore(layout.chips())
    derive = _surroundings if kind == "local" else partial(_others, hints or {})
    with (
        TrainingScenes(layout, scene_ids, pairs) as scenes,
        atomic(layout.context(kind)) as unfinished,
    ):
        writer = LayerWriter(unfinished, store.size)
        for layers in derive(store, scenes):
            writer.add_layers(layers)
        writer.close({"chips_digest": store.digest})
