"""Whether a DSM and its truth show the same ground, in the same place and the same unit."""

import math

import numpy as np

from delemera.audit.matching import Match, find_match
from delemera.audit.sightings import Fault, Sighting
from delemera.audit.survey import REACH_CELLS, Survey
from delemera.core.files import Record
from delemera.geodata.align.height_scale import estimate_height_scale

MISMATCHED = Fault(
    "mismatched_pair", "grid", 1.0,
    "the DSM matches the truth nowhere within {reach_m:.0f} m (correlation {correlation:.2f})",
    "Check `truth`, `dsm_crs` and `truth_crs` on the row. If they are right, the DSM is noise: "
    "remove the row.",
    corrupts_scores=True,
)  # fmt: skip
SHIFTED = Fault(
    "misaligned", "align", 1.0,
    "the DSM fits best at dx {dx:.0f} m and dy {dy:.0f} m, which alignment did not find "
    "(correlation {correlation:.2f}, against {correlation_as_aligned:.2f} as aligned)",
    "Raise `align.max_shift` above that shift, or correct the DSM's georeferencing.",
    corrupts_scores=True,
)  # fmt: skip
UNDETERMINED = Fault(
    "misaligned", "align", 0.2,
    "the shift is undetermined, because {reason} (NMAD {nmad_m:.1f} m)",
    "Look at the DSM. If it is mostly noise, remove its row; else check `align.max_shift`.",
)  # fmt: skip
SCALED = Fault(
    "height_scale", "reproject", 1.0,
    "the DSM's heights vary {scale:.2f} times as much as the truth's",
    "A scale near 3.3 is a DSM in feet: set `dsm_z_unit` to ft. Near 0.3, set `truth_z_unit`. "
    "Otherwise check the raster's scale factor.",
    corrupts_scores=True,
)  # fmt: skip
OFFSET = Fault(
    "vertical_offset", "align", 0.15,
    "the DSM lies {dz_m:+.1f} m from the truth. The error map is corrected, but the network "
    "still sees the uncorrected heights",
    "Put both on one vertical datum (see `reproject.geoid`), or use `normalize: centred`.",
)  # fmt: skip

_CLEAR_CORRELATION, _CLEAR_LEAD = 0.5, 1.5
_SAME_PLACE_CELLS = 2.5
_USUAL_SCALES = 0.5, 1.6
_DATUM_SIZED_METRES = 5.0


def _surfaces_agree(survey: Survey) -> bool:
    """On bare ground, flat or hilly, there is no relief to match."""
    truth, statistics = survey.truth[np.isfinite(survey.truth)], survey.record["after"]
    spread = float(np.median(np.abs(truth - np.median(truth)))) if truth.size else 0.0
    return bool(statistics["within_1m"] >= 0.5 or statistics["nmad"] < 0.3 * spread)


def _scale_at(survey: Survey, match: Match) -> float | None:
    height, width = survey.dsm.shape
    truth = survey.wide_truth[match.row :, match.column :][:height, :width]
    known = np.isfinite(survey.dsm + truth)
    return estimate_height_scale(survey.dsm[known], truth[known])


def _fault(survey: Survey) -> tuple[Fault, Record] | None:
    record, match = survey.record, find_match(survey.dsm, survey.wide_truth)
    found: Record = {"correlation": round(match.correlation, 3)}
    is_clear = match.correlation >= min(_CLEAR_CORRELATION, _CLEAR_LEAD * match.rival)
    # The truth that matches lies to the west of a DSM that is too far east.
    east, north = REACH_CELLS - match.column, match.row - REACH_CELLS
    is_in_place = math.hypot(east, north) <= _SAME_PLACE_CELLS
    if not (is_clear or is_in_place or _surfaces_agree(survey)):
        return MISMATCHED, found | {"reach_m": REACH_CELLS * survey.step}
    scale = _scale_at(survey, match) if is_clear or is_in_place else None
    if scale is not None and not _USUAL_SCALES[0] < scale < _USUAL_SCALES[1]:
        return SCALED, found | {"scale": round(scale, 3)}
    if is_clear and not is_in_place and match.correlation > _CLEAR_LEAD * match.unmoved:
        return SHIFTED, found | {
            "dx": round(record["dx"] + east * survey.step, 1),
            "dy": round(record["dy"] + north * survey.step, 1),
            "correlation_as_aligned": round(match.unmoved, 3),
        }
    if not record["trains"]:
        return UNDETERMINED, found | {"reason": record["reason"], "nmad_m": record["after"]["nmad"]}
    if abs(record["dz"]) > _DATUM_SIZED_METRES:
        return OFFSET, {"dz_m": record["dz"]}
    return None


def audit_registration(survey: Survey) -> list[Sighting]:
    """At most one, because each of these faults brings the later ones with it."""
    found = _fault(survey)
    record = survey.record
    return [Sighting(found[0], record["id"], found[1], trains=record["trains"])] if found else []
