"""Whether a DSM and its truth show the same ground, in the same place."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from delemera.audit.findings import Evidence, Fault, Symptom
from delemera.audit.pose import fits_at_scale
from delemera.audit.remedies import Patch
from delemera.audit.survey import REACH_CELLS, Survey
from delemera.geodata.align.fit import estimate_height_scale

_DETAIL_CELLS = 1.0
_TREND_CELLS = 8.0
# Turns are tried on the middle of the DSM, in steps that move its rim by about two cells.
_TURNED_CELLS_A_SIDE = 140
_SMALL_TURNS = [float(n) for n in np.arange(2, 21, 2)]
_TURNS = [*_SMALL_TURNS, *(-turn for turn in _SMALL_TURNS), 90.0, -90.0, 180.0]


@dataclass(frozen=True)
class Match:
    """The best place for the DSM's corner in the wide truth, its correlation, and a rival's."""

    row: int
    column: int
    correlation: float
    rival: float
    unmoved: float


@dataclass(frozen=True)
class Turn:
    """The degrees anticlockwise by which the DSM is turned, or else how it is mirrored."""

    degrees: float
    mirror: str | None
    match: Match


def smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
    known = np.isfinite(values)
    weights = ndimage.gaussian_filter(known.astype(np.float32), sigma)
    sums = ndimage.gaussian_filter(np.nan_to_num(values), sigma)
    return np.where(known, sums / np.maximum(weights, 1e-6), np.nan)


def _relief(heights: np.ndarray) -> np.ndarray:
    """Buildings and trees without the terrain. Ranks keep blunders from deciding."""
    known = np.sort(heights[np.isfinite(heights)])
    ranks = np.where(np.isfinite(heights), np.searchsorted(known, heights), np.nan)
    relief: np.ndarray = smoothed(ranks, _DETAIL_CELLS) - smoothed(ranks, _TREND_CELLS)
    return relief


class _Matcher:
    """Masked normalised cross-correlation, discounted where less ground overlaps."""

    def __init__(self, wide_relief: np.ndarray) -> None:
        self._wide_shape = wide_relief.shape
        self._shape = [fft.next_fast_len(side, real=True) for side in wide_relief.shape]
        self._wide = self._spectra(wide_relief)

    def _spectra(self, relief: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(relief).astype(np.float64)
        spectra: np.ndarray = fft.rfft2([values, values**2, np.isfinite(relief)], self._shape)
        return spectra

    def match(self, relief: np.ndarray) -> Match:
        values, squares, known = self._spectra(relief).conj()
        wide_values, wide_squares, wide_known = self._wide
        rows, columns = np.subtract(self._wide_shape, relief.shape) + 1
        products = [wide_values * values, wide_known * squares, wide_squares * known]
        sums = fft.irfft2([*products, wide_known * known], self._shape)[:, :rows, :columns]
        energy, wide_energy, overlap = sums[1:].clip(1)
        scores = sums[0] / np.sqrt(energy * wide_energy) * np.sqrt(overlap / overlap.max())
        row, column = divmod(int(scores.argmax()), columns)
        down, across = np.indices(scores.shape)
        rival = scores[np.hypot(down - row, across - column) > _TREND_CELLS].max()
        unmoved = scores[rows // 2, columns // 2]
        return Match(row, column, float(scores[row, column]), float(rival), float(unmoved))


def find_match(dsm: np.ndarray, wide_truth: np.ndarray) -> Match:
    return _Matcher(_relief(wide_truth)).match(_relief(dsm))


def find_turn(dsm: np.ndarray, wide_truth: np.ndarray) -> tuple[Turn, Match]:
    """The turn or mirror at which the middle of the DSM matches best, and its match unturned."""
    top, left = (max(0, (side - _TURNED_CELLS_A_SIDE) // 2) for side in dsm.shape)

    def middle(values: np.ndarray) -> np.ndarray:
        return values[top : len(values) - top, left : values.shape[1] - left]

    relief = _relief(middle(dsm))
    matcher = _Matcher(_relief(middle(wide_truth)))

    def turned(degrees: float) -> Turn:
        back = ndimage.rotate(relief, -degrees, reshape=False, order=0, cval=np.nan)
        return Turn(degrees, None, matcher.match(back))

    def correlation(turn: Turn) -> float:
        return turn.match.correlation

    rough = max(map(turned, _TURNS), key=correlation).degrees
    turns = [turned(rough + float(more)) for more in np.arange(-1.5, 1.6, 0.5)]
    turns.append(Turn(0.0, "north to south", matcher.match(np.flipud(relief))))
    turns.append(Turn(0.0, "east to west", matcher.match(np.fliplr(relief))))
    return max(turns, key=correlation), matcher.match(relief)


MISMATCHED = Fault(
    kind="mismatched_pair",
    stage="grid",
    harm=1.0,
    cause="the DSM matches the truth nowhere within {reach_m:.0f} m (correlation "
    "{correlation:.2f})",
    advice="Check `truth`, `dsm_crs` and `truth_crs` on the row. If they are right, the DSM lies "
    "further off than `align.max_shift`.",
    caveat="Better, correct its `truth`, `dsm_crs` or `truth_crs`.",
    corrupts_scores=True,
)
MIRRORED = Fault(
    kind="mismatched_pair",
    stage="reproject",
    harm=1.0,
    cause="the DSM matches the truth only when it is flipped {mirror} (correlation "
    "{correlation:.2f})",
    advice="Export the DSM again with its rows and columns in the order that its header states.",
    corrupts_scores=True,
)
TURNED_FAR = Fault(
    kind="rotation",
    stage="align",
    harm=1.0,
    cause="the DSM is turned by about {degrees:+.1f} degrees anticlockwise, which is more than "
    "alignment can follow (correlation {correlation:.2f}, against {correlation_unturned:.2f})",
    advice="Correct the DSM's georeferencing. Check `dsm_crs` first: each CRS has its own north.",
    corrupts_scores=True,
)
SHIFTED = Fault(
    kind="misaligned",
    stage="align",
    harm=1.0,
    cause="the DSM fits best at dx {dx:.0f} m and dy {dy:.0f} m, and was not aligned there "
    "(correlation {correlation:.2f}, against {correlation_as_aligned:.2f} as aligned)",
    advice="Give that shift in the columns `align_dx` and `align_dy`, or correct the DSM's "
    "georeferencing.",
    corrupts_scores=True,
)
UNDETERMINED = Fault(
    kind="misaligned",
    stage="align",
    harm=0.2,
    cause="the shift is undetermined, because {reason} (NMAD {nmad_m:.1f} m)",
    advice="If you know its shift, give it in the columns `align_dx` and `align_dy`.",
)
NOISE = Fault(
    kind="noise",
    stage="reproject",
    harm=1.0,
    cause="the DSM is mostly noise. It is {roughness:.1f} times as rough as the truth, and "
    "{within_1m:.0%} of it is within 1 m",
    advice="Check that `truth` is of this ground. Then match again, or remove the row.",
    caveat="Or match its images again.",
    corrupts_scores=True,
)
_NOISE_ROUGHNESS = 1.8
_NOISE_WITHIN_1M = 0.15

_CLEAR_CORRELATION = 0.5
_CLEAR_LEAD = 1.5
_TURN_LEAD = 1.25
_SAME_PLACE_CELLS = 2.5


@dataclass(frozen=True)
class Registration:
    """`rough_scale` is the DSM's relief over the truth's where they match, if they do."""

    symptom: Symptom | None
    rough_scale: float | None = None

    @property
    def spoils_the_map(self) -> bool:
        return self.symptom is not None and self.symptom.fault is not UNDETERMINED


def _surfaces_agree(survey: Survey) -> bool:
    """On bare ground, flat or hilly, there is no relief to match."""
    truth = survey.truth[np.isfinite(survey.truth)]
    spread = float(np.median(np.abs(truth - np.median(truth)))) if truth.size else 0.0
    return survey.scene.after.within_1m >= 0.5 or survey.scene.after.nmad < 0.3 * spread


def _is_clear(match: Match) -> bool:
    return match.correlation >= min(_CLEAR_CORRELATION, _CLEAR_LEAD * match.rival)


def _scale_at(survey: Survey, match: Match) -> float | None:
    height, width = survey.dsm.shape
    truth = survey.wide_truth[match.row :, match.column :][:height, :width]
    known = np.isfinite(survey.dsm + truth)
    scale = estimate_height_scale(survey.dsm[known], truth[known])
    if scale is None or scale <= 0:
        return None
    return scale if fits_at_scale(survey.dsm, truth, scale, survey.step) else None


def _symptom(
    survey: Survey, fault: Fault, evidence: Evidence, patch: Patch | None = None
) -> Symptom:
    return Symptom(fault, survey.scene.id, evidence, trains=survey.scene.trains, patch=patch)


def _turned(survey: Survey) -> Symptom | None:
    turn, unturned = find_turn(survey.dsm, survey.wide_truth)
    if not _is_clear(turn.match) or turn.match.correlation < _TURN_LEAD * unturned.correlation:
        return None
    correlation = round(turn.match.correlation, 3)
    if turn.mirror:
        return _symptom(survey, MIRRORED, {"mirror": turn.mirror, "correlation": correlation})
    evidence = {
        "degrees": turn.degrees,
        "correlation": correlation,
        "correlation_unturned": round(unturned.correlation, 3),
    }
    return _symptom(survey, TURNED_FAR, evidence)


def _shifted(survey: Survey, dx: float, dy: float, match: Match, max_shift: float) -> Symptom:
    """Alignment is left to find the shift, since it does so far more exactly."""
    scene = survey.scene
    patch = None
    needed = 10 * math.ceil((max(abs(dx), abs(dy)) + 3 * survey.step) / 10)
    settings = {"align.max_shift": needed} if needed > max_shift else {}
    cells = {scene.id: {"align_dx": "", "align_dy": ""}} if scene.shift_source == "table" else {}
    if settings or cells:
        patch = Patch(settings=settings, cells=cells)
    evidence = {
        "dx": round(dx, 1),
        "dy": round(dy, 1),
        "correlation": round(match.correlation, 3),
        "correlation_as_aligned": round(match.unmoved, 3),
    }
    return _symptom(survey, SHIFTED, evidence, patch)


def _noise(survey: Survey) -> Symptom | None:
    steps = [np.abs(np.diff(heights)) for heights in (survey.dsm, survey.truth)]
    known = np.isfinite(steps[0] + steps[1])
    scene = survey.scene
    if not known.any() or scene.after.within_1m > _NOISE_WITHIN_1M:
        return None
    roughness = float(steps[0][known].mean() / max(steps[1][known].mean(), 0.1))
    if roughness < _NOISE_ROUGHNESS:
        return None
    evidence = {"roughness": round(roughness, 1), "within_1m": scene.after.within_1m}
    return _symptom(survey, NOISE, evidence, Patch(drop_rows=(scene.id,)) if scene.trains else None)


def audit_registration(survey: Survey, max_shift: float) -> Registration:
    """At most one fault, because each of these brings the later ones with it."""
    scene = survey.scene
    match = find_match(survey.dsm, survey.wide_truth)
    # The truth that matches lies to the west of a DSM that is too far east.
    east = REACH_CELLS - match.column
    north = match.row - REACH_CELLS
    is_in_place = math.hypot(east, north) <= _SAME_PLACE_CELLS
    is_clear = _is_clear(match)
    is_sound = scene.trains and ((is_in_place and is_clear) or _surfaces_agree(survey))
    if not is_sound and (turned := _turned(survey)):
        return Registration(turned)
    scale = _scale_at(survey, match) if is_clear or is_in_place else None
    if is_clear and not is_in_place and match.correlation > _CLEAR_LEAD * match.unmoved:
        dx = scene.dx + east * survey.step
        dy = scene.dy + north * survey.step
        return Registration(_shifted(survey, dx, dy, match, max_shift), scale)
    if scene.far_shift:
        dx, dy = scene.far_shift
        return Registration(_shifted(survey, dx, dy, match, max_shift), scale)
    is_unmatched = not (is_clear or is_in_place or _surfaces_agree(survey))
    # Heights in feet are rough too. A smaller scale, fitted to noise, does not explain it.
    is_stretched = scale is not None and scale >= _NOISE_ROUGHNESS
    if not is_stretched and (is_unmatched or not scene.trains) and (noise := _noise(survey)):
        return Registration(noise)
    if is_unmatched:
        evidence = {
            "correlation": round(match.correlation, 3),
            "reach_m": REACH_CELLS * survey.step,
        }
        # A scene that is already left out harms nothing, and a person may yet find its truth.
        patch = Patch(drop_rows=(scene.id,)) if scene.trains else None
        return Registration(_symptom(survey, MISMATCHED, evidence, patch))
    if not scene.trains:
        doubt: Evidence = {
            "correlation": round(match.correlation, 3),
            "reason": scene.reason,
            "nmad_m": scene.after.nmad,
        }
        return Registration(_symptom(survey, UNDETERMINED, doubt), scale)
    return Registration(None, scale)
