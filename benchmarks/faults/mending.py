"""Three faults at once, mended by the rounds that `delemera fix` runs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.faults import plants
from tests.support.sites import Site, mend

# The faults that change an error map and have a patch, with the range of their strength.
# In this order, because a hall is placed by the clean alignment, and a fill must stay exact.
FAULTS = {
    "ground_change": (plants.build, 25, 50),
    "tilt": (plants.tilt, 10, 40),
    "height_scale": (plants.stretch, 1.15, 1.5),
    "feet": (plants.feet, 1, 1),
    "untagged_nodata": (plants.fill, 2, 8),
    "rotation": (plants.turn, 0.5, 1.5),
    "misaligned": (plants.shift, 30, 80),
}
SCENES = 4


@dataclass(frozen=True)
class Run:
    """MAEs are by scene, over those of the clean run. None is a scene that does not train."""

    planted: list[tuple[str, str, float]]
    applied: list[str]
    left: list[str]
    faulty: dict[str, float | None]
    mended: dict[str, float | None]


def is_restored(ratios: dict[str, float | None]) -> bool:
    return all(ratio is not None and abs(ratio - 1) <= 0.1 for ratio in ratios.values())


def _ratios(site: Site, clean: Site, scenes: list[str]) -> dict[str, float | None]:
    def ratio(scene: str) -> float | None:
        if scene not in site.scenes or not (record := site.record(scene)).get("trains"):
            return None
        return float(round(record["after"]["mae"] / clean.record(scene)["after"]["mae"], 3))

    return {scene: ratio(scene) for scene in scenes}


def mend_three_faults(clean: Site, seed: int, scratch: Path) -> Run:
    """Each fault falls on one of the first two scenes, so some DSM always has two."""
    rng = np.random.default_rng(seed)
    sound = [scene for scene in clean.scenes if clean.record(scene)["trains"]]
    scenes = rng.permutation(sound).tolist()[:SCENES]
    site = clean.copy(scratch, scenes)
    planted = []
    for index in sorted(rng.choice(len(FAULTS), 3, replace=False)):
        name, (plant, low, high) = list(FAULTS.items())[index]
        order = np.roll(scenes, -rng.integers(2)).tolist()
        strength = rng.uniform(low, high)
        plant(site, order, strength, rng)
        planted.append((name, order[0], round(strength, 2)))
    return _mended_run(site, clean, planted)


def mend_clean_scenes(clean: Site, scratch: Path) -> Run:
    return _mended_run(clean.copy(scratch), clean, [])


def _mended_run(site: Site, clean: Site, planted: list[tuple[str, str, float]]) -> Run:
    mending, mended = mend(site)
    scenes = [scene for scene in site.scenes if clean.record(scene)["trains"]]
    return Run(
        planted,
        [done.kind for done in mending.applied],
        [left.kind for left in mending.left()],
        _ratios(site, clean, scenes),
        _ratios(mended, clean, scenes),
    )
