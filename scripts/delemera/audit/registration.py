"""Whether a DSM and its truth show the same ground, in the same place."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import fft, ndimage

from delemera.audit.findings import Evidence, Fault, Patch, Symptom
from delemera.audit.pose import fits_at_scale
from delemera.audit.survey import REACH_CELLS, Survey
from delemera.geodata.align.fit import estimate_height_scale

_TREND_CELLS = 8.0
# Degrees. Turns are tried on the DSM's middle, whose rim moves by about two cells a step.
_TURNS = [*range(2, 21, 2), *range(-2, -21, -2), 90, -90, 180]


@dataclass(frozen=True)
class Match:
    """The best place for the DSM's corner in the wide truth, its correlation, and a rival's."""

    row: int
    column: int
    correlation: float
    rival: float
    unmoved: float


def smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
    """Blur the known values with a Gaussian of `sigma` cells. Voids stay void."""
    known = np.isfinite(values)
    weights = ndimage.gaussian_filter(known.astype(np.float32), sigma)
    sums = ndimage.gaussian_filter(np.nan_to_num(values), sigma)
    return np.where(known, sums / np.maximum(weights, 1e-6), np.nan)


def _relief(heights: np.ndarray) -> np.ndarray:
    """Keep buildings and trees without the terrain. Ranks keep blunders from deciding."""
    known = np.sort(heights[np.isfinite(heights)])
    ranks = np.where(np.isfinite(heights), np.searchsorted(known, heights), np.nan)
    relief: np.ndarray = smoothed(ranks, 1) - smoothed(ranks, _TREND_CELLS)
    return relief


class _Matcher:
    """Masked normalised cross-correlation, discounted where less ground overlaps."""

    def __init__(self, wide_truth: np.ndarray) -> None:
        self._wide_shape = wide_truth.shape
        self._shape = [fft.next_fast_len(side, real=True) for side in wide_truth.shape]
        self._wide = self._spectra(_relief(wide_truth))

    def _spectra(self, relief: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(relief).astype(np.float64)
        spectra: np.ndarray = fft.rfft2([values, values**2, np.isfinite(relief)], self._shape)
        return spectra

    def match(self, relief: np.ndarray) -> Match:
        """Find where a DSM's relief correlates best with the truth's."""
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


# These make a scene's labels wrong throughout.
_spoiling = partial(Fault, harm=1.0, corrupts_scores=True)
MISMATCHED = _spoiling(
    kind="mismatched_pair",
    stage="grid",
    cause="the DSM matches the truth nowhere within {reach_m:.0f} m (correlation "
    "{correlation:.2f})",
    advice="Check `truth`, `dsm_crs` and `truth_crs` on the row. If they are right, the DSM lies "
    "further off than `align.max_shift`.",
    caveat="Better, correct its `truth`, `dsm_crs` or `truth_crs`.",
)
MIRRORED = _spoiling(
    kind="mismatched_pair",
    stage="reproject",
    cause="the DSM matches the truth only when it is flipped {mirror} (correlation "
    "{correlation:.2f})",
    advice="Export the DSM again with its rows and columns in the order that its header states.",
)
TURNED_FAR = _spoiling(
    kind="rotation",
    stage="align",
    cause="the DSM is turned by about {degrees:+.1f} degrees anticlockwise, which is more than "
    "alignment can follow (correlation {correlation:.2f}, against {correlation_unturned:.2f})",
    advice="Correct the DSM's georeferencing. Check `dsm_crs` first: each CRS has its own north.",
)
SHIFTED = _spoiling(
    kind="misaligned",
    stage="align",
    cause="the DSM fits best at dx {dx:.0f} m and dy {dy:.0f} m, and was not aligned there "
    "(correlation {correlation:.2f}, against {correlation_as_aligned:.2f} as aligned)",
    advice="Give that shift in the columns `align_dx` and `align_dy`, or correct the DSM's "
    "georeferencing.",
)
UNDETERMINED = Fault(
    kind="misaligned",
    stage="align",
    harm=0.2,
    cause="the shift is undetermined, because {reason} (NMAD {nmad_m:.1f} m)",
    advice="If you know its shift, give it in the columns `align_dx` and `align_dy`.",
)
NOISE = _spoiling(
    kind="noise",
    stage="reproject",
    cause="the DSM is mostly noise. It is {roughness:.1f} times as rough as the truth, and "
    "{within_1m:.0%} of it is within 1 m",
    advice="Check that `truth` is of this ground. Then match again, or remove the row.",
    caveat="Or match its images again.",
)
_NOISE_ROUGHNESS = 1.8
_CLEAR_LEAD = 1.5


def _surfaces_agree(survey: Survey) -> bool:
    """Tell whether the heights are close. On bare ground there is no relief to match."""
    truth = survey.truth[np.isfinite(survey.truth)]
    spread = float(np.median(np.abs(truth - np.median(truth)))) if truth.size else 0.0
    return survey.scene.after.within_1m >= 0.5 or survey.scene.after.nmad < 0.3 * spread


def _is_clear(match: Match, enough: float = 0.5) -> bool:
    return match.correlation >= min(enough, _CLEAR_LEAD * match.rival)


def _scale_at(survey: Survey, match: Match) -> float | None:
    height, width = survey.dsm.shape
    truth = survey.wide_truth[match.row :, match.column :][:height, :width]
    known = np.isfinite(survey.dsm + truth)
    scale = estimate_height_scale(survey.dsm[known], truth[known])
    if scale is None or scale <= 0:
        return None
    return scale if fits_at_scale(survey.dsm, truth, scale, survey.step) else None


def _turned(survey: Survey, side_cells: int = 140, least_lead: float = 1.25) -> Symptom | None:
    """Try turns and mirrors on the middle of the DSM, for one that matches clearly better."""
    top, left = (max(0, (side - side_cells) // 2) for side in survey.dsm.shape)
    middle = np.s_[top : -top or None, left : -left or None]
    relief = _relief(survey.dsm[middle])
    matcher = _Matcher(survey.wide_truth[middle])

    def turned_back(degrees: float) -> Match:
        return matcher.match(ndimage.rotate(relief, -degrees, reshape=False, order=0, cval=np.nan))

    rough = max(_TURNS, key=lambda degrees: turned_back(degrees).correlation)
    finer = (rough + np.arange(-1.5, 1.6, 0.5)).tolist()
    matches: dict[float | str, Match] = {degrees: turned_back(degrees) for degrees in finer}
    matches["north to south"] = matcher.match(np.flipud(relief))
    matches["east to west"] = matcher.match(np.fliplr(relief))
    best = max(matches, key=lambda way: matches[way].correlation)
    unturned = matcher.match(relief).correlation
    if not _is_clear(matches[best]) or matches[best].correlation < least_lead * unturned:
        return None
    found = {"correlation": round(matches[best].correlation, 3)}
    if isinstance(best, str):
        return survey.shows(MIRRORED, {"mirror": best, **found})
    evidence = {"degrees": best, **found, "correlation_unturned": round(unturned, 3)}
    return survey.shows(TURNED_FAR, evidence)


def _shifted(survey: Survey, dx: float, dy: float, match: Match, max_shift: float) -> Symptom:
    """Name a shift, with a patch that lets alignment find it, which it does far more exactly."""
    scene = survey.scene
    needed = 10 * math.ceil((max(abs(dx), abs(dy)) + 3 * survey.step) / 10)
    settings = {"align.max_shift": needed} if needed > max_shift else {}
    cells = {scene.id: {"align_dx": "", "align_dy": ""}} if scene.shift_source == "table" else {}
    patch = Patch(settings=settings, cells=cells) if settings or cells else None
    evidence = {
        "dx": round(dx, 1),
        "dy": round(dy, 1),
        "correlation": round(match.correlation, 3),
        "correlation_as_aligned": round(match.unmoved, 3),
    }
    return survey.shows(SHIFTED, evidence, patch)


def _noise(survey: Survey, patch: Patch | None, most_within_1m: float = 0.15) -> Symptom | None:
    steps = [np.abs(np.diff(heights)) for heights in (survey.dsm, survey.truth)]
    known = np.isfinite(steps[0] + steps[1])
    within_1m = survey.scene.after.within_1m
    if not known.any() or within_1m > most_within_1m:
        return None
    roughness = float(steps[0][known].mean() / max(steps[1][known].mean(), 0.1))
    if roughness < _NOISE_ROUGHNESS:
        return None
    return survey.shows(NOISE, {"roughness": round(roughness, 1), "within_1m": within_1m}, patch)


def audit_registration(survey: Survey, max_shift: float) -> tuple[Symptom | None, float | None]:
    """Find the first fault of a DSM's place, and its relief over the truth's if the two match.

    There is at most one fault, because each of these brings the later ones with it.
    """
    scene = survey.scene
    match = _Matcher(survey.wide_truth).match(_relief(survey.dsm))
    # In cells. The truth that matches lies to the west of a DSM that is too far east.
    east = REACH_CELLS - match.column
    north = match.row - REACH_CELLS
    is_in_place = math.hypot(east, north) <= 2.5
    is_clear = _is_clear(match)
    is_sound = scene.trains and ((is_in_place and is_clear) or _surfaces_agree(survey))
    if not is_sound and (turned := _turned(survey)):
        return turned, None
    scale = _scale_at(survey, match) if is_clear or is_in_place else None
    shift = scene.far_shift
    if is_clear and not is_in_place and match.correlation > _CLEAR_LEAD * match.unmoved:
        shift = scene.dx + east * survey.step, scene.dy + north * survey.step
    if shift:
        return _shifted(survey, shift[0], shift[1], match, max_shift), scale
    is_unmatched = not (is_clear or is_in_place or _surfaces_agree(survey))
    if scene.trains and not is_unmatched:
        return None, scale
    # A scene that is already left out harms nothing, and a person may yet find its truth.
    patch = Patch(drop_rows=(scene.id,)) if scene.trains else None
    # Heights in feet are rough too. A smaller scale, fitted to noise, does not explain it.
    is_stretched = scale is not None and scale >= _NOISE_ROUGHNESS
    if not is_stretched and (noise := _noise(survey, patch)):
        return noise, None
    found = {"correlation": round(match.correlation, 3)}
    if is_unmatched:
        return survey.shows(MISMATCHED, found | {"reach_m": REACH_CELLS * survey.step}, patch), None
    doubt: Evidence = {**found, "reason": scene.reason, "nmad_m": scene.after.nmad}
    return survey.shows(UNDETERMINED, doubt), scale
