"""One DSM under two names."""

import numpy as np

from delemera.audit.findings import Fault, Symptom
from delemera.audit.remedies import Patch
from delemera.audit.survey import SceneLayers
from delemera.stack.copies import is_copy, spread

DUPLICATE = Fault(
    kind="duplicate_scene",
    stage="chips",
    harm=0.1,
    cause="the DSM repeats {same_as} (nine tenths of it within {difference_m:.3f} m), so its "
    "ground counts twice",
)

_COPY_CANDIDATES = 40


def _twins(scenes: list[SceneLayers], areas: dict[str, int]) -> dict[str, dict[str, float]]:
    """Each copied scene's copies, with how much they differ from it."""
    spreads = {layers.scene: spread(layers.error) for layers in scenes}
    # Copies have like errors, so in this order only neighbours need comparing.
    ordered = sorted(scenes, key=lambda layers: spreads[layers.scene])
    twins: dict[str, dict[str, float]] = {}
    for index, layers in enumerate(ordered):
        for other in ordered[index + 1 : index + 1 + _COPY_CANDIDATES]:
            theirs = other.dsm_in(layers.corner, layers.dsm.shape)
            differences = layers.dsm - theirs
            # Neighbouring tiles of one DSM share only a strip.
            if 2 * np.isfinite(differences).sum() <= min(areas[layers.scene], areas[other.scene]):
                continue
            difference = spread(differences)
            # The LiDAR rules most pairs out quickly: they differ by as much as their errors.
            if difference <= max(spreads[layers.scene], 0.01) / 2 and is_copy(layers.dsm, theirs):
                twins.setdefault(layers.scene, {})[other.scene] = difference
                twins.setdefault(other.scene, {})[layers.scene] = difference
    return twins


def find_copies(scenes: list[SceneLayers]) -> dict[str, Symptom]:
    """Both scenes of each pair. A copy may be moved, raised, cropped or rounded.

    The patch keeps the larger of a pair, and of two that are about as large the earlier.
    """
    areas = {layers.scene: int(np.isfinite(layers.dsm).sum()) for layers in scenes}
    twins = _twins(scenes, areas)
    kept: set[str] = set()
    copies = {}
    for scene in (layers.scene for layers in scenes if layers.scene in twins):
        is_spare = any(twin in kept or areas[twin] > 1.1 * areas[scene] for twin in twins[scene])
        if not is_spare:
            kept.add(scene)
        twin, difference = next(iter(twins[scene].items()))
        copies[scene] = Symptom(
            DUPLICATE,
            scene,
            {"same_as": twin, "difference_m": round(difference, 4)},
            patch=Patch(drop_rows=(scene,)) if is_spare else Patch(),
        )
    return copies
