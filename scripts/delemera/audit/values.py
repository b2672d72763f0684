"""Values that say nothing: fill values, dead orthos, and an error that never varies."""

from collections.abc import Iterator

import numpy as np

from delemera.audit.sightings import Fault, Sighting
from delemera.audit.survey import Survey
from delemera.core.files import Record


def _fill(role: str, stage: str) -> Fault:
    return Fault(
        "untagged_nodata", stage, 5.0,
        f"{{share:.1%}} of the {role} holds exactly {{value_m:g}} m, where the error is "
        "{median_error_m:.1f} m. That looks like a fill value, and was read as a height",
        f"Set `{role.lower()}_nodata` to the stored value.",
        corrupts_scores=True,
    )  # fmt: skip


def _masked(role: str, stage: str) -> Fault:
    return Fault(
        "untagged_nodata", stage, 0.01,
        f"the {role} has {{pixels:,}} voids that no tag declares. They were masked",
        f"Set `{role.lower()}_nodata` to confirm it. scenes.csv gives the values.",
    )  # fmt: skip


DSM_FILL, TRUTH_FILL = _fill("DSM", "reproject"), _fill("truth", "grid")
DSM_MASKED, TRUTH_MASKED = _masked("DSM", "reproject"), _masked("truth", "grid")
CONSTANT = Fault(
    "dead_channel", "reproject", 0.3,
    "{share:.0%} of the {channel} ortho is one value or void, so it tells the network nothing",
    "Correct `left` and `right` on the row, or export the ortho again with its full range.",
)  # fmt: skip
ABSENT = Fault(
    "dead_channel", "chips", 0.3,
    "there is no {channel} ortho, although other scenes have one, so that input is blank",
    "Give `left` and `right` on every row, or on none.",
)  # fmt: skip
COPIED = Fault(
    "dead_channel", "reproject", 0.3,
    "the right ortho equals the left in {share:.0%} of pixels, so their disagreement is lost",
    "Correct `left` or `right` on the row.",
)  # fmt: skip
FLAT = Fault(
    "flat_target", "errors", 0.7,
    "the error hardly varies (NMAD {nmad_m:.3f} m), as if the DSM were made from the truth",
    "Check that `dsm` is the stereo DSM, and `truth` the LiDAR.",
    corrupts_scores=True,
)  # fmt: skip

_LEAST_FILL_SHARE, _FILL_ERROR_METRES, _FILL_LEAD = 0.005, 3.0, 10
_ANY_FILL_SHARE = 0.05
_METRES_PER_UNIT = np.array([1, 0.3048, 1200 / 3937])
_DEAD_SHARE = 0.9
# Below the noise of the LiDAR itself.
_FLAT_METRES = 0.05


def _commonest(values: np.ndarray) -> tuple[float, int]:
    found, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    return (float(found[counts.argmax()]), int(counts.max())) if found.size else (np.nan, 0)


def _fill_value(heights: np.ndarray, error: np.ndarray) -> Record | None:
    """A wrong height that is far commoner than those near it, unlike a step of a quantised DSM."""
    value, count = _commonest(np.where(np.abs(error) > _FILL_ERROR_METRES, heights, np.nan))
    is_fill, known = heights == value, np.isfinite(error)
    _, nearby = _commonest(heights[(np.abs(heights - value) <= 2) & ~is_fill])
    if count < max(20, _LEAST_FILL_SHARE * known.sum(), _FILL_LEAD * nearby):
        return None
    # A level roof or a lake also has one height, but the other surface lies on or around it.
    one_sided = max((sign * error[is_fill] > _FILL_ERROR_METRES).sum() for sign in (1, -1))
    if one_sided < 0.8 * (is_fill & known).sum():
        return None
    # People choose round fill values. Blunders also pile up, at the end of a matcher's range.
    stored, share = value / _METRES_PER_UNIT, float(is_fill[known].mean())
    if share < _ANY_FILL_SHARE and not np.isclose(stored, stored.round(2), 1e-6, 0).any():
        return None
    return {
        "value_m": value,
        "share": round(share, 4),
        "median_error_m": round(float(np.nanmedian(np.abs(error[is_fill]))), 2),
    }


def audit_fill(survey: Survey, site: Record) -> Iterator[Sighting]:
    scene, trains = survey.record["id"], survey.record["trains"]
    error = survey.error if survey.water is None else np.where(survey.water, np.nan, survey.error)
    for heights, fault in ((survey.dsm, DSM_FILL), (survey.truth, TRUTH_FILL)):
        if evidence := _fill_value(heights, error):
            yield Sighting(fault, scene, evidence, min(evidence["share"], 1 / fault.harm), trains)
    for source, fault in ((survey.record["dsm"], DSM_MASKED), (site, TRUTH_MASKED)):
        if source.get("untagged_voids"):
            yield Sighting(fault, scene, {"pixels": source["untagged_voids"]})


def audit_orthos(survey: Survey, expected: set[str]) -> list[Sighting]:
    scene, seen = survey.record["id"], np.isfinite(survey.dsm)
    orthos = {side: values[seen] for side, values in survey.orthos.items()}
    if absent := sorted(expected - set(orthos)):
        return [Sighting(ABSENT, scene, {"channel": " or ".join(absent)})]
    for side, values in orthos.items():
        share = (_commonest(values)[1] + np.isnan(values).sum()) / max(values.size, 1)
        if share >= _DEAD_SHARE:
            return [Sighting(CONSTANT, scene, {"channel": side, "share": round(float(share), 3)})]
    if len(orthos) == 2 and (same := np.mean(orthos["left"] == orthos["right"])) >= _DEAD_SHARE:
        return [Sighting(COPIED, scene, {"share": round(float(same), 3)})]
    return []


def audit_spread(survey: Survey) -> list[Sighting]:
    record = survey.record
    evidence = {"nmad_m": record["after"]["nmad"], "mae_m": record["after"]["mae"]}
    return [Sighting(FLAT, record["id"], evidence)] if evidence["nmad_m"] < _FLAT_METRES else []
