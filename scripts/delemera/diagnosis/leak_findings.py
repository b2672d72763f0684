"""Findings of kind `leakage`, from what leaks.py measured."""

from collections.abc import Iterator

from delemera.audit.findings import Finding
from delemera.audit.remedies import Remedy
from delemera.core.text import name_some
from delemera.dataset.bands import ORTHOS, column_of
from delemera.diagnosis.records import SharedGround, Trials

_MOST_LIKENESS, _FEWEST_CHIPS = 0.9, 2


def _leaking_bands(variant: str, likeness: dict[str, float]) -> Finding:
    names = name_some([f"`{band}`" for band in likeness])
    columns = sorted({column_of(band) for band in likeness})
    remedy = Remedy.dropping_inputs(variant, columns, "Or make it again without the LiDAR.")
    if set(columns) & set(ORTHOS):  # A variant reads those without listing them.
        remedy = Remedy("Make it again without the LiDAR, or leave it out of `inputs`.")
    return Finding(
        kind="leakage",
        stage="chips",
        scenes=(),
        summary=f"In variant {variant}, the input {names} seems to be made from the truth: it "
        f"follows the error with a correlation of {max(likeness.values()):.2f}.",
        evidence=likeness,
        remedy=remedy.sentence,
        patch=remedy.patch,
        impact=1.0,
        corrupts_scores=True,
        variant=variant,
    )


def _ground_in_two_splits(ground: SharedGround) -> Finding:
    scene, twin = next(iter(ground.twins.items()))
    return Finding(
        kind="leakage",
        stage="chips",
        scenes=tuple(ground.twins),
        summary=f"{ground.shared} of {ground.checked} held-out chips show ground that also "
        f"trains, such as a chip of {scene} and one of {twin}.",
        evidence={scene: {"also_in": twin} for scene, twin in ground.twins.items()},
        remedy="Correct the georeferencing of a scene that lies in the wrong place. Give pairs "
        "without georeferencing one `site` if they overlap or are copies.",
        impact=round(ground.shared / ground.checked, 4),
        corrupts_scores=True,
    )


def leak_findings(trials: Trials) -> Iterator[Finding]:
    for name, found in trials.variants.items():
        likeness = found.inspection.likeness if found.inspection else {}
        if alike := {band: value for band, value in likeness.items() if value > _MOST_LIKENESS}:
            yield _leaking_bands(name, alike)
    if trials.shared_ground and trials.shared_ground.shared >= _FEWEST_CHIPS:
        yield _ground_in_two_splits(trials.shared_ground)
