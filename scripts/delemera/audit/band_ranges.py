"""An input whose values are on another scale in some scenes, as 16 bits are beside 8."""

import statistics
from collections import defaultdict

import numpy as np

from delemera.audit.remedies import NORMALIZE_BY_SCENE
from delemera.audit.sightings import Fault, Sighting
from delemera.audit.survey import Survey

OUT_OF_RANGE = Fault(
    kind="band_range",
    stage="reproject",
    harm=0.3,
    cause="the values of {channel} reach {level:,.5g}, and {usual_level:,.5g} in {usual_scene}. "
    "One standardisation cannot suit both",
    advice="Export that band on one scale for every row, for example with `gdal_translate -scale`.",
    caveat="Or export all the orthos on one scale, for example with `gdal_translate -scale`.",
)

# Exposure alone moves an ortho's level by a factor of two. A matcher's cost may vary far more.
_ORTHO_FACTOR, _BAND_FACTOR = 3.0, 20.0


class RangeAudit:
    """Takes all the table's scenes in turn, since one normalisation is fitted to them all."""

    def __init__(self) -> None:
        self._levels: dict[str, dict[str, float]] = defaultdict(dict)

    def add(self, survey: Survey) -> None:
        for channel, values in (survey.orthos | survey.bands).items():
            # Zeros are often fill, or the background of a sparse mask.
            sizes = np.abs(values[np.isfinite(values) & (values != 0)])
            if sizes.size:
                self.add_level(channel, survey.scene.id, float(np.quantile(sizes, 0.95)))

    def add_level(self, channel: str, scene: str, level: float) -> None:
        self._levels[channel][scene] = level

    def sightings(self) -> list[Sighting]:
        found: dict[str, Sighting] = {}
        for channel, levels in self._levels.items():
            is_ortho = channel in ("left", "right")
            factor = _ORTHO_FACTOR if is_ortho else _BAND_FACTOR
            usual = statistics.median_low(levels.values())
            usual_scene = next(scene for scene, level in levels.items() if level == usual)
            for scene, level in levels.items():
                if scene not in found and not usual / factor < level < usual * factor:
                    evidence: dict[str, str | float] = {
                        "channel": f"the {channel} ortho" if is_ortho else f"band {channel}",
                        "level": level,
                        "usual_level": usual,
                        "usual_scene": usual_scene,
                    }
                    patch = NORMALIZE_BY_SCENE if is_ortho else None
                    found[scene] = Sighting(OUT_OF_RANGE, scene, evidence, patch=patch)
        return list(found.values())
