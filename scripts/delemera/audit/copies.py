"""One DSM under two names."""

import math

import numpy as np

from delemera.audit.scene_layers import SceneLayers
from delemera.audit.sightings import Fault, Sighting

DUPLICATE = Fault(
    "duplicate_scene", "chips", 0.1,
    "the DSM repeats {same_as} (nine tenths of it within {difference_m:.3f} m), so its ground "
    "counts twice",
    "Keep one row of each set of copies.",
)  # fmt: skip

_COPY_METRES, _COPY_SHARE_OF_ERROR, _COPY_CANDIDATES = 0.1, 0.2, 40
_FEWEST_CELLS = 100


def _spread(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    known = known[:: max(1, known.size // 2000)]
    if known.size < _FEWEST_CELLS:
        return math.inf
    return float(np.quantile(np.abs(known - np.median(known)), 0.9))


def find_copies(layered: list[SceneLayers]) -> dict[str, Sighting]:
    """Both scenes of each pair. A copy may be moved, raised, cropped or rounded."""
    spreads = {layers.scene: _spread(layers.error) for layers in layered}
    # Copies have like errors, so in this order only neighbours need comparing.
    ordered, found = (
        sorted(layered, key=lambda layers: spreads[layers.scene]),
        dict[str, Sighting](),
    )
    for index, one in enumerate(ordered):
        limit = min(_COPY_METRES, _COPY_SHARE_OF_ERROR * spreads[one.scene])
        for other in ordered[index + 1 : index + 1 + _COPY_CANDIDATES]:
            differences = one.dsm - other.cut(other.dsm, one.corner, one.dsm.shape)
            smaller = min(np.isfinite(layers.dsm).sum() for layers in (one, other))
            # Neighbouring tiles of one DSM share only a strip.
            if 2 * np.isfinite(differences).sum() > smaller and _spread(differences) <= limit:
                for scene, twin in ((one.scene, other.scene), (other.scene, one.scene)):
                    evidence = {"same_as": twin, "difference_m": round(_spread(differences), 4)}
                    found.setdefault(scene, Sighting(DUPLICATE, scene, evidence))
    return found
