"""Values that mislead: fills, an error that never varies, and a band on two scales."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from delemera.audit.findings import NORMALIZE_BY_SCENE, Evidence, Fault, Patch, Symptom
from delemera.audit.survey import Survey
from delemera.core.spelling import PREDICTION_BAND
from delemera.dataset.bands import ORTHOS
from delemera.geodata.records import SceneRecord
from delemera.inputs.units import METRES


def _fill(role: str, stage: str) -> Fault:
    return Fault(
        kind="untagged_nodata",
        stage=stage,
        harm=5.0,
        cause=f"{{share:.1%}} of the {role} holds exactly {{value_m:g}} m, where the error is "
        "{median_error_m:.1f} m. That looks like a fill value, and was read as a height",
        corrupts_scores=True,
    )


def _masked(role: str, stage: str) -> Fault:
    return Fault(
        kind="untagged_nodata",
        stage=stage,
        harm=0.01,
        cause=f"the {role} has {{pixels:,}} voids that no tag declares. They were masked",
        advice=f"Set `{role.lower()}_nodata` to confirm it. scenes.csv gives the values.",
    )


FLAT = Fault(
    kind="flat_target",
    stage="errors",
    harm=0.7,
    cause="the error hardly varies (NMAD {nmad_m:.3f} m), as if the DSM were made from the truth",
    caveat="Better, name the stereo DSM in `dsm`, and the LiDAR in `truth`.",
    corrupts_scores=True,
)

_FILL_ERROR_METRES = 3.0


def commonest(values: np.ndarray) -> tuple[float, int]:
    """Find the commonest known value, and count it. With none, give NaN and 0."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    return (float(distinct[counts.argmax()]), int(counts.max())) if distinct.size else (np.nan, 0)


def _is_round(value: float) -> bool:
    """Tell whether a number is like -100 or -99.99."""
    return any(np.isclose(abs(value) + gap, round(abs(value)), 1e-6, 0) for gap in (0, 0.1, 0.01))


def _fill_value(heights: np.ndarray, error: np.ndarray, lead: int = 10) -> dict[str, float] | None:
    """Find a wrong height far commoner than those near it, unlike a step of a quantised DSM."""
    value, count = commonest(np.where(np.abs(error) > _FILL_ERROR_METRES, heights, np.nan))
    is_fill = heights == value
    known = np.isfinite(error)
    _, nearby = commonest(heights[(np.abs(heights - value) <= 2) & ~is_fill])
    if count < max(20, 0.005 * known.sum(), lead * nearby):
        return None
    # A level roof or a lake also has one height, but the other surface lies on or around it.
    one_sided = max((sign * error[is_fill] > _FILL_ERROR_METRES).sum() for sign in (1, -1))
    if one_sided < 0.8 * (is_fill & known).sum():
        return None
    # People choose round fill values. Blunders also pile up, at the end of a matcher's range.
    stored = [value / METRES[unit] for unit in ("m", "ft", "us-ft")]
    share = float(is_fill[known].mean())
    if share < 0.05 and not any(map(_is_round, stored)):
        return None
    size = float(np.nanmedian(np.abs(error[is_fill])))
    return {"value_m": value, "share": round(share, 4), "median_error_m": round(size, 2)}


def _as_stored(metres: float, metres_per_unit: float) -> str:
    if metres_per_unit == 1:
        return np.format_float_positional(np.float32(metres), trim="-")
    return f"{metres / metres_per_unit:.6g}"


def audit_fills(survey: Survey) -> Iterator[Symptom]:
    """Find fill values that were read as heights, in the DSM and in the truth.

    Each is blanked in the survey, or it would be named again as a mismatch or a change.
    """
    scene = survey.scene
    sides = (
        ("dsm_nodata", survey.dsm, scene.dsm.metres_per_unit, _fill("DSM", "reproject")),
        ("truth_nodata", survey.truth, survey.site.metres_per_unit, _fill("truth", "grid")),
    )
    for column, values, metres_per_unit, fault in sides:
        evidence = _fill_value(values, np.where(survey.water, np.nan, survey.error))
        if evidence:
            is_fill = values == evidence["value_m"]
            values[is_fill] = survey.error[is_fill] = np.nan
            stored = _as_stored(evidence["value_m"], metres_per_unit)
            patch = Patch(cells={scene.id: {column: stored}})
            extent = min(evidence["share"], 1 / fault.harm)
            yield Symptom(fault, scene.id, evidence, extent, scene.trains, patch)


def audit_masked_voids(survey: Survey) -> Iterator[Symptom]:
    """Name the voids that no tag declares, and that were masked all the same."""
    scene = survey.scene
    # NaN needs no tag: it can mean nothing else.
    values = [value for value in scene.dsm.untagged_values if value != "nan"]
    if values:
        # The column takes one value, and the record rounds those that are huge.
        is_exact = len(values) == 1 and abs(float(values[0])) < 1e6
        patch = Patch(cells={scene.id: {"dsm_nodata": values[0]}}) if is_exact else None
        evidence = {"pixels": scene.dsm.untagged_voids}
        yield Symptom(_masked("DSM", "reproject"), scene.id, evidence, patch=patch)
    if survey.site.untagged_voids:
        yield Symptom(_masked("truth", "grid"), scene.id, {"pixels": survey.site.untagged_voids})


def audit_spread(scene: SceneRecord) -> Iterator[Symptom]:
    """Find an error that is too even to be a stereo DSM's."""
    # No matcher is good to a tenth of a pixel. The limit is at most 5 cm, the LiDAR's own noise.
    if scene.after.nmad < min(0.05, 0.1 * scene.pixel):
        evidence = {"nmad_m": scene.after.nmad, "mae_m": scene.after.mae}
        yield Symptom(FLAT, scene.id, evidence, patch=Patch(drop_rows=(scene.id,)))


OUT_OF_RANGE = Fault(
    kind="band_range",
    stage="reproject",
    harm=0.3,
    cause="the values of {channel} reach {level:,.5g}, and {usual_level:,.5g} in {usual_scene}. "
    "One standardisation cannot suit both",
    advice="Export that band on one scale for every row, for example with `gdal_translate -scale`.",
    caveat="Or export all the orthos on one scale, for example with `gdal_translate -scale`.",
)


class RangeAudit:
    """Takes all the table's scenes in turn, since one normalisation is fitted to them all."""

    def __init__(self) -> None:
        # Each channel's typical size of value, by scene.
        self.levels: dict[str, dict[str, float]] = defaultdict(dict)

    def add(self, survey: Survey) -> None:
        """Note the level of each of a scene's orthos and bands."""
        for channel, values in (survey.orthos | survey.bands).items():
            if channel.startswith(PREDICTION_BAND):
                continue
            # Zeros are often fill, or the background of a sparse mask.
            sizes = np.abs(values[np.isfinite(values) & (values != 0)])
            if sizes.size:
                self.levels[channel][survey.scene.id] = float(np.quantile(sizes, 0.95))

    def symptoms(self) -> list[Symptom]:
        """Name each scene whose level is far from the usual one, for its first such channel."""
        symptoms: dict[str, Symptom] = {}
        for channel, levels in self.levels.items():
            is_ortho = channel in ORTHOS
            # Exposure alone may double an ortho's level. A matcher's cost may vary far more.
            factor = 3 if is_ortho else 20
            usual = statistics.median_low(levels.values())
            usual_scene = next(scene for scene, level in levels.items() if level == usual)
            for scene, level in levels.items():
                if scene not in symptoms and not usual / factor < level < usual * factor:
                    evidence: Evidence = {
                        "channel": f"the {channel} ortho" if is_ortho else f"band {channel}",
                        "level": level,
                        "usual_level": usual,
                        "usual_scene": usual_scene,
                    }
                    patch = NORMALIZE_BY_SCENE if is_ortho else None
                    symptoms[scene] = Symptom(OUT_OF_RANGE, scene, evidence, patch=patch)
        return list(symptoms.values())
