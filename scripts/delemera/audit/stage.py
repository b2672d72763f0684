"""The audit stage: every audit on every scene, one site at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from delemera.audit import overlay, pose, truth
from delemera.audit.findings import Audit, Symptom, gather
from delemera.audit.orthos import OrthoAudit, audit_dead_orthos
from delemera.audit.pairs import audit_pairs, find_repeated_pairs
from delemera.audit.registration import UNDETERMINED, audit_registration
from delemera.audit.survey import Lattice, Survey, survey_scene
from delemera.audit.values import RangeAudit, audit_fills, audit_masked_voids, audit_spread
from delemera.core.layout import Layout
from delemera.core.records import save
from delemera.dataset.bands import ORTHOS
from delemera.geodata.pairs.records import PairRecord
from delemera.geodata.records import SceneRecord, TruthRecord


@dataclass
class _Auditor:
    """Takes the scenes in turn, and keeps of each only what comparing them needs."""

    layout: Layout
    always_masks: bool
    max_shift: float
    ranges: RangeAudit = field(default_factory=RangeAudit)
    # The scenes whose error maps mean what they say.
    sound: list[SceneRecord] = field(default_factory=list)
    # These two are of the site in hand.
    scales: list[tuple[SceneRecord, pose.WrongScale | None]] = field(default_factory=list)
    layers: list[overlay.SceneLayers] = field(default_factory=list)

    def _heights(self, survey: Survey) -> Iterator[Symptom]:
        """Audit a DSM. Stop at a fault that spoils its error map, since that would cause others."""
        scene = survey.scene
        likely_water = truth.likely_water(survey)
        fills = list(audit_fills(survey))
        yield from audit_masked_voids(survey)
        if bare := truth.audit_bare_earth(survey):
            yield from [*fills, bare]
            return
        symptom, rough_scale = audit_registration(survey, self.max_shift)
        scale = pose.wrong_scale(survey, rough_scale)
        if rough_scale is not None or symptom is None:
            self.scales.append((scene, scale))
        if symptom and symptom.fault is not UNDETERMINED:
            yield symptom
            return
        if symptom and not scale:
            yield symptom
        yield from fills
        yield from truth.audit_coarseness(scene)
        if scale and not scale.is_mild:
            return
        if scene.trains:
            self.sound.append(scene)
            yield from pose.audit_pose(survey)
        yield from audit_spread(scene)
        yield from truth.audit_vegetation(survey)
        yield from truth.audit_water(survey, likely_water, self.always_masks)
        error = np.where(survey.water | likely_water, np.nan, survey.error - pose.ramp_left(survey))
        heights = survey.dsm.copy()  # A view would keep the orthos in memory.
        is_beyond = overlay.beyond_the_truth(error, survey.truth)
        self.layers.append(
            overlay.SceneLayers(scene.id, scene.trains, survey.cells, heights, error, is_beyond)
        )

    def _site(self, scenes: list[SceneRecord], expected: set[str]) -> Iterator[Symptom]:
        self.scales = []
        self.layers = []
        site = TruthRecord.beside(self.layout.truth(scenes[0].site))
        lattice = Lattice.for_site(self.layout, scenes)
        orthos = OrthoAudit()
        for scene in scenes:
            survey = survey_scene(self.layout, scene, site, lattice)
            yield from self._heights(survey)
            if dead := audit_dead_orthos(survey, expected):
                yield from dead
            else:
                orthos.add(survey, trusts_truth=scene in self.sound[-1:])
                self.ranges.add(survey)
        yield from orthos.symptoms()
        yield from pose.audit_height_units(self.scales, site)
        copies = overlay.find_copies(self.layers)
        yield from copies.values()
        yield from overlay.find_changes(self.layers, set(copies), lattice)

    def symptoms(self, records: list[SceneRecord], pairs: list[PairRecord]) -> Iterator[Symptom]:
        """Audit each site, then the pairs, and then what only the whole table shows."""
        expected = {side for record in records if record.trains for side in record.orthos}
        expected |= {side for pair in pairs for side in ORTHOS if side in pair.layers}
        sites = defaultdict(list)
        for record in records:
            sites[record.site].append(record)
        for scenes in sites.values():
            yield from self._site(scenes, expected)
        yield from audit_pairs(pairs, expected, self.ranges)
        yield from find_repeated_pairs(self.layout, pairs)
        yield from self.ranges.symptoms()
        yield from pose.audit_offsets(self.sound)


def audit_scenes(
    layout: Layout,
    scene_ids: list[str],
    always_masks: bool,
    max_shift: float,
    table: str = "the scene table",
    pairs: Sequence[PairRecord] = (),
) -> Audit:
    """Audit the scenes and pairs that were not skipped, and write audit.json.

    `always_masks` is whether every variant masks water, and `table` what remedies call the table.
    """
    records = [SceneRecord.read(layout, scene) for scene in sorted(scene_ids)]
    usable = [record for record in records if not record.is_skipped]
    usable_pairs = [pair for pair in pairs if pair.is_usable]
    symptoms = _Auditor(layout, always_masks, max_shift).symptoms(usable, usable_pairs)
    count = len(usable) + len(usable_pairs)
    save(layout.audit(), audit := Audit(count, tuple(gather(symptoms, count, table))))
    return audit
