"""Each kind of fault at several strengths, and whether the audit names it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import shapely
from pyproj import CRS

from benchmarks.faults import plants
from benchmarks.faults.plants import Plant, Planted
from delemera.audit.findings import Finding
from delemera.geodata.crs.ground import LONLAT, convert
from tests.support.sites import Site


@dataclass(frozen=True)
class Ladder:
    """`strengths` run from the hardest to find to the grossest. The audit sees `scenes` scenes."""

    kind: str
    plant: Plant
    unit: str
    strengths: tuple[float, ...] = (1,)
    scenes: int = 1
    needs_orthos: bool = False


LADDERS = {
    "height_scale": Ladder("height_scale", plants.stretch, "factor", (1.05, 1.1, 1.15, 3.28)),
    "tilt": Ladder("tilt", plants.tilt, "m/km", (1, 3, 5, 100)),
    "rotation": Ladder("rotation", plants.turn, "degrees", (0.2, 0.3, 0.4, 10)),
    "misaligned": Ladder("misaligned", plants.shift, "m", (30, 120)),
    "vertical_offset": Ladder("vertical_offset", plants.lift, "m", (4, 7)),
    "mismatched_pair": Ladder("mismatched_pair", plants.other_truth, "another town's truth"),
    "bare_earth_truth": Ladder("bare_earth_truth", plants.bare_earth, "objects taken off"),
    "coarse_truth": Ladder("coarse_truth", plants.coarsen, "pixels a cell", (2, 3)),
    "ground_change": Ladder("ground_change", plants.build, "m a side", (10, 15, 25), scenes=4),
    "water": Ladder("water", plants.flood, "m of noise", (5, 10, 20)),
    "untagged_nodata": Ladder("untagged_nodata", plants.fill, "% of pixels", (0.3, 1, 20)),
    "duplicate_scene": Ladder("duplicate_scene", plants.repeat, "m of noise", (0.1, 0.03)),
    "flat_target": Ladder("flat_target", plants.copy_truth, "m of noise", (0.06, 0.04)),
    "ortho_shifted": Ladder(
        "ortho_mismatch", plants.displace_ortho, "m", (2, 4, 5, 30), needs_orthos=True
    ),
    "ortho_flipped": Ladder("ortho_mismatch", plants.flip_ortho, "flipped", needs_orthos=True),
    "dead_channel": Ladder(
        "dead_channel", plants.overexpose, "% white", (85, 95), needs_orthos=True
    ),
    "band_range": Ladder(
        "band_range", plants.brighten, "factor", (2, 4, 257), scenes=3, needs_orthos=True
    ),
}


@dataclass(frozen=True)
class Outcome:
    """`other_kinds` are those that name a planted scene, and did not before the planting."""

    scene: str
    found: bool
    other_kinds: list[str]


def named(findings: Sequence[Finding]) -> set[tuple[str, str]]:
    return {(found.kind, scene) for found in findings for scene in found.scenes}


def _is_found(kind: str, planted: Planted, findings: Sequence[Finding]) -> bool:
    """A fault with a place must be outlined there, since real ground has changes of its own."""
    if planted.spot is None:
        return {scene for name, scene in named(findings) if name == kind} == set(planted.scenes)
    crs, x, y = planted.spot
    spot = shapely.Point(convert(CRS(crs), LONLAT, x, y))
    outlined = {
        scene
        for found in findings
        if found.kind == kind and found.patch
        for scene, outlines in found.patch.exclude.items()
        if any(shapely.Polygon(outline).contains(spot) for outline in outlines)
    }
    return outlined >= set(planted.scenes)


def try_once(
    clean: Site,
    natural: set[tuple[str, str]],
    ladder: Ladder,
    strength: float,
    trial: int,
    scratch: Path,
) -> Outcome | None:
    """None if every scene is left out, or has that fault already."""
    sound = [
        scene
        for scene in clean.scenes
        if clean.record(scene)["trains"]
        and (ladder.kind == "ground_change" or (ladder.kind, scene) not in natural)
    ]
    if not sound:
        return None
    scenes = np.roll(sound, -trial).tolist()[: ladder.scenes]
    site = clean.copy(scratch, scenes)
    planted = ladder.plant(site, scenes, strength, np.random.default_rng(trial))
    # A minor finding counts as found, but has no patch, and so no outline to check.
    with mock.patch("delemera.audit.findings._LEAST_WEIGHT", 0):
        findings = site.audit()
    added = {kind for kind, scene in named(findings) - natural if scene in planted.scenes}
    is_found = _is_found(ladder.kind, planted, findings)
    return Outcome(scenes[0], is_found, sorted(added - {ladder.kind}))
