"""The audits that need no truth, on what the pairs stage recorded of each pair."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

import numpy as np
from rasterio.windows import Window

from delemera.audit.findings import Fault, Patch, Symptom
from delemera.audit.orthos import ABSENT, dead_channel
from delemera.audit.values import RangeAudit
from delemera.core.layout import Layout
from delemera.dataset.bands import ORTHOS
from delemera.dataset.scene_reader import TrainingScenes
from delemera.geodata.pairs.records import PairRecord
from delemera.stack.copies import is_copy, spread

FLAT = Fault(
    kind="flat_target",
    stage="errors",
    harm=0.7,
    cause="the error map is almost zero throughout (mean size {mae_m:.2g} m)",
    advice="Check `error_map` and `error_map_z_unit`. Whole metres round most errors away.",
    corrupts_scores=True,
)
HEIGHTS = Fault(
    kind="heights_as_errors",
    stage="errors",
    harm=1.0,
    cause="the error map holds about the DSM's own heights (median {median_m:.0f} m)",
    advice="If that file is the LiDAR, name it in `truth`, or subtract it from the DSM.",
    corrupts_scores=True,
)
REPEATED = Fault(
    kind="duplicate_scene",
    stage="chips",
    harm=0.1,
    cause="the DSM is the same as that of {same_as}, so its ground counts twice",
)
BLANK = dead_channel(
    stage="chips",
    cause="{channel} is zero or void throughout, so it tells the network nothing",
    advice="Correct that column in the table, or export its files again.",
)


def _site_symptoms(pairs: list[PairRecord], flat_metres: float = 0.001) -> Iterator[Symptom]:
    flat = [pair for pair in pairs if pair.statistics["mae"] < flat_metres]
    heights = [pair for pair in pairs if pair.resembles_heights]
    faults: list[list[Symptom]] = [
        [Symptom(FLAT, pair.id, {"mae_m": pair.statistics["mae"]}) for pair in flat],
        [Symptom(HEIGHTS, pair.id, {"median_m": pair.statistics["median"]}) for pair in heights],
    ]
    for side in ORTHOS:
        blank = [pair for pair in pairs if pair.levels.get(side) == 0]
        faults.append([Symptom(BLANK, pair.id, {"channel": f"`{side}`"}) for pair in blank])
    # One small chip of a lake or a blunder may look like a fault. Most of a site's chips do not.
    for symptoms in faults:
        if len(symptoms) > len(pairs) / 2:
            yield from symptoms


def _middle(scenes: TrainingScenes, name: str, most_side: int = 256) -> np.ndarray:
    with scenes.open(name) as reader:
        rows, columns = (min(extent, most_side) for extent in reader.shape)
        top = (reader.shape[0] - rows) // 2
        left = (reader.shape[1] - columns) // 2
        return reader.heights(Window(left, top, columns, rows))


def find_repeated_pairs(layout: Layout, pairs: Sequence[PairRecord]) -> Iterator[Symptom]:
    """Name each pair whose DSM is a copy of another's."""
    repeated: dict[str, str] = {}
    with TrainingScenes(layout, [], pairs) as scenes:
        spreads = {pair.id: spread(_middle(scenes, pair.id)) for pair in pairs}
        # Copies have one shape and about one spread, so in this order they are neighbours.
        ordered = sorted(pairs, key=lambda pair: (pair.shape, spreads[pair.id], pair.id))
        originals: deque[tuple[PairRecord, np.ndarray]] = deque(maxlen=3)
        for pair in ordered:
            heights = _middle(scenes, pair.id)
            for original, theirs in originals:
                is_alike = math.isclose(spreads[pair.id], spreads[original.id], rel_tol=0.01)
                if is_alike and pair.shape == original.shape and is_copy(heights, theirs):
                    repeated[pair.id] = original.id
                    break
            else:
                originals.append((pair, heights))
    for name, original_name in sorted(repeated.items()):
        yield Symptom(REPEATED, name, {"same_as": original_name}, patch=Patch(drop_rows=(name,)))


def audit_pairs(
    pairs: Sequence[PairRecord], orthos: set[str], ranges: RangeAudit
) -> Iterator[Symptom]:
    """Find flat error maps, heights given as errors, and blank or absent orthos.

    `orthos` are those that any row has. Each site's usual levels are added to `ranges`.
    """
    sites = defaultdict(list)
    for pair in pairs:
        sites[pair.id if pair.on_ground else f"/{pair.site}"].append(pair)
        missing = sorted(orthos.difference(pair.layers))
        if missing:
            yield Symptom(ABSENT, pair.id, {"channel": " or ".join(missing)})
    for members in sites.values():
        yield from _site_symptoms(members)
        for channel in dict.fromkeys(name for pair in members for name in pair.levels):
            levels = sorted((p.levels[channel], p.id) for p in members if p.levels.get(channel))
            if levels:
                level, name = levels[len(levels) // 2]
                ranges.levels[channel][name] = level
