"""The audit stage: every audit on every scene, one site at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from delemera.audit.copies import find_copies
from delemera.audit.findings import Audit, Symptom, gather
from delemera.audit.orthos import OrthoAudit, audit_dead_orthos
from delemera.audit.pairs import audit_pairs, find_repeated_pairs
from delemera.audit.pose import (
    WrongScale,
    audit_height_units,
    audit_offsets,
    audit_pose,
    ramp_left,
    wrong_scale,
)
from delemera.audit.registration import UNDETERMINED, audit_registration
from delemera.audit.survey import Lattice, SceneLayers, Survey, survey_scene
from delemera.audit.truth import (
    audit_bare_earth,
    audit_coarseness,
    audit_vegetation,
    beyond_the_truth,
    find_changes,
)
from delemera.audit.values import RangeAudit, audit_fills, audit_masked_voids, audit_spread
from delemera.audit.water import audit_water, find_water
from delemera.core.layout import Layout
from delemera.core.records import save
from delemera.dataset.bands import ORTHOS
from delemera.geodata.pairs.records import PairRecord
from delemera.geodata.records import SceneRecord, TruthRecord


class _SiteAudit:
    """Takes a site's scenes in turn, and keeps of each only what comparing them needs."""

    def __init__(self, lattice: Lattice, always_masks: bool, max_shift: float) -> None:
        self._lattice = lattice
        self._always_masks = always_masks
        self._max_shift = max_shift
        self._scales: list[tuple[SceneRecord, WrongScale | None]] = []
        self._layers: list[SceneLayers] = []
        # The scenes whose error maps mean what they say.
        self.sound: list[SceneRecord] = []

    def audit_heights(self, survey: Survey) -> Iterator[Symptom]:
        """Stops at a fault that spoils the error map, since all else would follow from it."""
        scene = survey.scene
        masked, likely = find_water(survey)
        fills = list(audit_fills(survey))
        yield from audit_masked_voids(survey)
        bare = audit_bare_earth(survey, masked)
        if bare:
            yield from fills + bare
            return
        registration = audit_registration(survey, self._max_shift)
        scale = wrong_scale(survey, registration.rough_scale)
        if registration.rough_scale is not None or registration.symptom is None:
            self._scales.append((scene, scale))
        symptom = registration.symptom
        if symptom and not (scale and symptom.fault is UNDETERMINED):
            yield symptom
        if registration.spoils_the_map:
            return
        yield from fills
        yield from audit_coarseness(survey)
        if scale and not scale.is_mild:
            return
        if scene.trains:
            self.sound.append(scene)
            yield from audit_pose(survey)
        yield from audit_spread(survey)
        yield from audit_vegetation(survey)
        yield from audit_water(survey, masked, likely, self._always_masks)
        error = np.where(masked | likely, np.nan, survey.error - ramp_left(survey))
        heights = survey.dsm.copy()  # A view would keep the orthos in memory.
        is_beyond = beyond_the_truth(error, survey.truth)
        self._layers.append(
            SceneLayers(scene.id, scene.trains, survey.corner, heights, error, is_beyond)
        )

    def compare_scenes(self, truth: TruthRecord) -> Iterator[Symptom]:
        yield from audit_height_units(self._scales, truth)
        copies = find_copies(self._layers)
        yield from copies.values()
        yield from find_changes(self._layers, set(copies), self._lattice)


def _symptoms(
    layout: Layout,
    records: list[SceneRecord],
    pairs: list[PairRecord],
    always_masks: bool,
    max_shift: float,
) -> Iterator[Symptom]:
    expected = {side for record in records if record.trains for side in record.orthos}
    expected |= {side for pair in pairs for side in ORTHOS if side in pair.layers}
    sites = defaultdict(list)
    for record in records:
        sites[record.site].append(record)
    ranges = RangeAudit()
    sound = []
    for name, scenes in sites.items():
        truth = TruthRecord.beside(layout.truth(name))
        lattice = Lattice.for_site(layout, scenes)
        site = _SiteAudit(lattice, always_masks, max_shift)
        orthos = OrthoAudit()
        for scene in scenes:
            survey = survey_scene(layout, scene, truth, lattice)
            yield from site.audit_heights(survey)
            dead = audit_dead_orthos(survey, expected)
            if dead:
                yield from dead
            else:
                orthos.add(survey, trusts_truth=scene in site.sound[-1:])
                ranges.add(survey)
        yield from orthos.symptoms()
        yield from site.compare_scenes(truth)
        sound += site.sound
    yield from audit_pairs(pairs, expected, ranges)
    yield from find_repeated_pairs(layout, pairs)
    yield from ranges.symptoms()
    yield from audit_offsets(sound)


def audit_scenes(
    layout: Layout,
    scene_ids: list[str],
    always_masks: bool,
    max_shift: float,
    table: str = "the scene table",
    pairs: Sequence[PairRecord] = (),
) -> Audit:
    """`always_masks` is whether every variant masks water, and `table` what remedies call it."""
    records = [SceneRecord.read(layout, scene) for scene in sorted(scene_ids)]
    usable = [record for record in records if not record.is_skipped]
    usable_pairs = [pair for pair in pairs if pair.is_usable]
    count = len(usable) + len(usable_pairs)
    findings = gather(
        _symptoms(layout, usable, usable_pairs, always_masks, max_shift), count, table
    )
    save(layout.audit(), audit := Audit(count, tuple(findings)))
    return audit
