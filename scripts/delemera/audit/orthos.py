"""Orthos that tell a network nothing, or that show other ground than their DSM.

A roof is brighter or darker than its street, and always higher. Only the direction of its edge is
the same in an ortho and in a DSM, so directions are compared, and neither sign nor strength.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage, signal

from delemera.audit.findings import Evidence, Fault, Symptom
from delemera.audit.survey import Cells, Survey, shared_cells
from delemera.audit.values import commonest
from delemera.geodata.statistics import NORMAL_MAD


@dataclass(frozen=True)
class Offset:
    """Cells that one picture lies east and north of the other.

    `strength` is the best correlation, in standard deviations of those at all shifts.
    `strength_in_place` is the same for no shift.
    """

    east: float
    north: float
    strength: float
    strength_in_place: float

    @property
    def cells(self) -> float:
        """The length of the offset, in cells."""
        return math.hypot(self.east, self.north)


def _gradients(values: np.ndarray, blur_cells: float = 0.7) -> np.ndarray:
    known = np.isfinite(values)
    weights = ndimage.gaussian_filter(known.astype(np.float32), blur_cells)
    sums = ndimage.gaussian_filter(np.where(known, values, 0).astype(np.float64), blur_cells)
    south, east = np.gradient(sums / np.where(weights > 0.3, weights, np.nan))
    gradients: np.ndarray = east + 1j * south
    return gradients


def _directions(gradients: np.ndarray, strong: float) -> np.ndarray:
    """Give each edge's direction, and 0 for a void. Squaring makes opposite gradients agree."""
    known = np.isfinite(gradients)
    directions = np.zeros(gradients.shape, np.complex64)
    if known.any() and strong > 0:
        found = gradients[known] ** 2 / (np.abs(gradients[known]) ** 2 + strong**2)
        directions[known] = found - found.mean()
    return directions


def _image_edges(grey: np.ndarray) -> np.ndarray:
    gradients = _gradients(grey)
    sizes = np.abs(gradients[np.isfinite(gradients)])
    return _directions(gradients, float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0)


def _fraction(before: float, peak: float, after: float) -> float:
    """Where the parabola through three values is highest."""
    bend = before - 2 * peak + after
    return 0.5 * (before - after) / bend if bend < 0 else 0.0


def _find_offset(edges: np.ndarray, reference: np.ndarray, reach: int) -> Offset:
    scores = signal.correlate(np.pad(edges, reach), reference, "valid", "fft").real
    deviation = NORMAL_MAD * float(np.median(np.abs(scores - np.median(scores))))
    if not deviation > 0:
        return Offset(0.0, 0.0, 0.0, 0.0)
    scores = np.pad((scores - np.median(scores)) / deviation, 1, mode="edge")
    inner = scores[1:-1, 1:-1]
    row, column = (int(n) + 1 for n in np.unravel_index(inner.argmax(), inner.shape))
    south = row - 1 - reach + _fraction(*scores[row - 1 : row + 2, column])
    east = column - 1 - reach + _fraction(*scores[row, column - 1 : column + 2])
    return Offset(float(east), float(-south), float(inner.max()), float(inner[reach, reach]))


dead_channel = partial(Fault, kind="dead_channel", stage="reproject", harm=0.3)
_mismatch = partial(Fault, kind="ortho_mismatch", stage="reproject", harm=0.3)
UNIFORM = dead_channel(
    cause="{share:.0%} of the {channel} ortho is one value or void, so it tells the network "
    "nothing",
    advice="Correct `left` and `right` on the row, or export the ortho again with its full range.",
)
ABSENT = dead_channel(
    stage="chips",
    cause="there is no {channel} ortho, although other scenes have one, so that input is blank",
    advice="Give `left` and `right` on every row, or on none.",
)
COPIED = dead_channel(
    cause="the right ortho equals the left in {share:.0%} of pixels, so their disagreement is lost",
    advice="Correct `left` or `right` on the row.",
)
DISPLACED = _mismatch(
    cause="the {channel} ortho lies {east_m:+.1f} m east and {north_m:+.1f} m north of {against}",
    advice="Move the ortho's georeferencing back by that much, or rectify it again with this DSM.",
)
FLIPPED = _mismatch(
    cause="the {channel} ortho matches the DSM only when it is {flip}",
    advice="Export the ortho again with its rows and columns in the DSM's order.",
)
ELSEWHERE = _mismatch(
    cause="the {channel} ortho does not match the DSM's relief within {reach_m:.0f} m, although "
    "{witness} does",
    advice="Check that `left` and `right` on the row name this DSM's own orthos.",
)

_FLIPS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "flipped north to south": np.flipud,
    "flipped east to west": np.fliplr,
    "turned by half a circle": np.flip,
}
# In standard deviations. The best of several thousand chance shifts reaches 4 or 5.
_CLEAR = 7.0
_CHANCE = 5.5
_SURE_WITNESS = 11.0
# Shadows and fattened roofs pull an ortho's edges a little off the relief's, and not its pair's.
_OFF_RELIEF_CELLS = 2.2
_OFF_PAIR_CELLS = 1.2


def audit_dead_orthos(survey: Survey, expected: set[str], most_alike: float = 0.9) -> list[Symptom]:
    """Find the first ortho that is `expected` and absent, is blank, or is a copy of the other."""
    scene = survey.scene.id
    seen = np.isfinite(survey.dsm)
    orthos = {side: values[seen] for side, values in survey.orthos.items()}
    absent = sorted(expected - set(orthos))
    if absent:
        return [Symptom(ABSENT, scene, {"channel": " or ".join(absent)})]
    for side, values in orthos.items():
        share = (commonest(values)[1] + np.isnan(values).sum()) / max(values.size, 1)
        if share >= most_alike:
            return [Symptom(UNIFORM, scene, {"channel": side, "share": round(float(share), 3)})]
    if len(orthos) == 2 and (same := np.mean(orthos["left"] == orthos["right"])) >= most_alike:
        return [Symptom(COPIED, scene, {"share": round(float(same), 3)})]
    return []


def _is_displaced(offset: Offset, least_cells: float) -> bool:
    is_better = offset.strength_in_place < 0.8 * offset.strength
    return offset.strength >= _CLEAR and offset.cells >= least_cells and is_better


def _displaced(survey: Survey, side: str, offset: Offset, against: str) -> Symptom:
    east = round(offset.east * survey.step, 1)
    north = round(offset.north * survey.step, 1)
    evidence: Evidence = {"channel": side, "east_m": east, "north_m": north, "against": against}
    return survey.shows(DISPLACED, evidence)


class OrthoAudit:
    """Takes a site's scenes in turn. A scene whose orthos match nothing is judged at the end.

    Flat fields have no relief to match, so that is a fault only if another ortho of the same
    ground does match.
    """

    def __init__(self) -> None:
        self._symptoms: list[Symptom] = []
        self._matched: list[tuple[str, Cells]] = []
        self._unmatched: list[tuple[str, Cells, Evidence]] = []

    def add(self, survey: Survey, trusts_truth: bool, fewest_cells: int = 32) -> None:
        """Compare a scene's orthos with its relief and with each other, unless it is too small."""
        if not survey.orthos or min(survey.dsm.shape) < fewest_cells:
            return
        surfaces = [survey.dsm, survey.truth] if trusts_truth else [survey.dsm]
        steep = 0.5 * survey.step  # A slope of 1 in 2, as metres a cell.
        relief = np.sum([_directions(_gradients(heights), steep) for heights in surfaces], axis=0)
        if symptom := self._fault(survey, relief):
            self._symptoms.append(symptom)

    def _fault(self, survey: Survey, relief: np.ndarray, most_cells: int = 40) -> Symptom | None:
        reach = min(most_cells, min(relief.shape) // 3)
        edges = {side: _image_edges(grey) for side, grey in survey.orthos.items()}
        offsets = {side: _find_offset(edges[side], relief, reach) for side in edges}
        for side, offset in offsets.items():
            if _is_displaced(offset, _OFF_RELIEF_CELLS):
                return _displaced(survey, side, offset, "the DSM")
            for name, flip in _FLIPS.items() if offset.strength < _SURE_WITNESS else ():
                flipped = _find_offset(_image_edges(flip(survey.orthos[side])), relief, reach)
                if flipped.strength >= max(_CLEAR, 1.5 * offset.strength):
                    return survey.shows(FLIPPED, {"channel": side, "flip": name})

        best = max(offsets, key=lambda side: offsets[side].strength)
        if len(edges) == 2:
            worse = max(offsets, key=lambda side: offsets[side].cells)
            (other,) = set(edges) - {worse}
            pair = _find_offset(edges[worse], edges[other], reach)
            if _is_displaced(pair, _OFF_PAIR_CELLS):
                return _displaced(survey, worse, pair, f"the {other} one")
        lost = [side for side, offset in offsets.items() if offset.strength < _CHANCE]
        evidence: Evidence = {"channel": " and the ".join(lost), "reach_m": reach * survey.step}
        if offsets[best].strength >= _SURE_WITNESS:
            self._matched.append((survey.scene.id, survey.cells))
            if lost:
                return survey.shows(ELSEWHERE, {**evidence, "witness": f"the {best} one"})
        elif len(lost) == len(offsets) and survey.scene.trains:
            self._unmatched.append((survey.scene.id, survey.cells, evidence))
        return None

    def symptoms(self) -> Iterator[Symptom]:
        """Give the site's symptoms. Another scene is a witness only if 70% of it lies on ours."""
        yield from self._symptoms
        for scene, cells, evidence in self._unmatched:
            for witness, theirs in self._matched:
                if shared_cells(cells, theirs) >= 0.7 * len(theirs[0]) * len(theirs[1]):
                    yield Symptom(ELSEWHERE, scene, {**evidence, "witness": f"{witness}'s"})
                    break
