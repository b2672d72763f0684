"""The audits that need no truth, on what the pairs stage recorded of each pair."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from delemera.audit.band_ranges import RangeAudit
from delemera.audit.orthos import ABSENT
from delemera.audit.remedies import Patch
from delemera.audit.sightings import Fault, Sighting
from delemera.dataset.bands import ORTHOS
from delemera.geodata.pairs.records import PairRecord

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
BLANK = Fault(
    kind="dead_channel",
    stage="chips",
    harm=0.3,
    cause="{channel} is zero or void throughout, so it tells the network nothing",
    advice="Correct that column in the table, or export its files again.",
)

_FLAT_METRES = 0.001
# One small chip of a lake or a blunder may look like a fault. Most of a site's chips do not.
_LEAST_SHARE = 0.5


def _site_sightings(pairs: list[PairRecord]) -> Iterator[Sighting]:
    flat = [pair for pair in pairs if pair.statistics["mae"] < _FLAT_METRES]
    heights = [pair for pair in pairs if pair.resembles_heights]
    faults: list[list[Sighting]] = [
        [Sighting(FLAT, pair.id, {"mae_m": pair.statistics["mae"]}) for pair in flat],
        [Sighting(HEIGHTS, pair.id, {"median_m": pair.statistics["median"]}) for pair in heights],
    ]
    for side in ORTHOS:
        blank = [pair for pair in pairs if pair.levels.get(side) == 0]
        faults.append([Sighting(BLANK, pair.id, {"channel": f"`{side}`"}) for pair in blank])
    for found in faults:
        if len(found) > _LEAST_SHARE * len(pairs):
            yield from found


def _repeats(pairs: Sequence[PairRecord]) -> Iterator[Sighting]:
    firsts: dict[str, str] = {}
    for pair in pairs:
        if pair.checksum and (first := firsts.setdefault(pair.checksum, pair.id)) != pair.id:
            yield Sighting(REPEATED, pair.id, {"same_as": first}, patch=Patch(drop_rows=(pair.id,)))


def audit_pairs(
    pairs: Sequence[PairRecord], orthos: set[str], ranges: RangeAudit
) -> Iterator[Sighting]:
    """`orthos` are those that any row has. Each site's usual levels are added to `ranges`."""
    sites = defaultdict(list)
    for pair in pairs:
        sites[pair.id if pair.on_ground else f"/{pair.site}"].append(pair)
        if missing := sorted(orthos.difference(pair.layers)):
            yield Sighting(ABSENT, pair.id, {"channel": " or ".join(missing)})
    for members in sites.values():
        yield from _site_sightings(members)
        for channel in {name for pair in members for name in pair.levels}:
            levels = sorted((p.levels[channel], p.id) for p in members if p.levels.get(channel))
            if levels:
                level, name = levels[len(levels) // 2]
                ranges.add_level(channel, name, level)
    yield from _repeats(pairs)
