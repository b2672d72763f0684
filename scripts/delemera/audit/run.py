"""The audit stage: every audit on every scene, one site at a time."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from delemera.audit.copies import find_copies
from delemera.audit.findings import Audit
from delemera.audit.ground_change import find_changes
from delemera.audit.registration import MISMATCHED, SCALED, SHIFTED, audit_registration
from delemera.audit.scene_layers import SceneLayers
from delemera.audit.sightings import Sighting, gather
from delemera.audit.survey import Lattice, Survey, survey_scene
from delemera.audit.values import DSM_FILL, TRUTH_FILL, audit_fill, audit_orthos, audit_spread
from delemera.audit.water import audit_water, find_water
from delemera.core.files import Record, read_record
from delemera.core.layout import Layout, record_of
from delemera.core.records import save


def _blank_fill(survey: Survey, sighting: Sighting) -> None:
    """Keep a fill value from being reported again as changed ground or a mismatch."""
    if heights := {DSM_FILL: [survey.dsm], TRUTH_FILL: [survey.truth]}.get(sighting.fault):
        is_fill = heights[0] == sighting.evidence["value_m"]
        heights[0][is_fill] = survey.error[is_fill] = np.nan


def _audit_site(
    layout: Layout, scenes: list[Record], orthos: set[str], always_masks: bool
) -> Iterator[Sighting]:
    lattice, layered = Lattice.for_site(layout, scenes), []
    site = read_record(record_of(layout.truth(scenes[0]["site"])))
    for record in scenes:
        survey = survey_scene(layout, record, lattice)
        yield from audit_orthos(survey, orthos)
        masked, likely = find_water(survey)
        for sighting in (fills := list(audit_fill(survey, site))):
            _blank_fill(survey, sighting)
        registration = audit_registration(survey)
        yield from registration
        faults = {sighting.fault for sighting in registration}
        if faults & {MISMATCHED, SHIFTED}:
            continue  # Its error map means nothing.
        yield from fills
        if SCALED in faults:
            continue
        yield from audit_spread(survey)
        yield from audit_water(survey, masked, likely, always_masks)
        dry_error = np.where(masked | likely, np.nan, survey.error)
        heights = survey.dsm.copy()  # A view would keep the orthos in memory.
        layered.append(
            SceneLayers(record["id"], record["trains"], survey.corner, heights, dry_error)
        )
    copies = find_copies(layered)
    yield from copies.values()
    yield from find_changes(layered, set(copies), lattice)


def audit_scenes(layout: Layout, scene_ids: list[str], always_masks: bool) -> Audit:
    """`always_masks` is whether every variant masks water."""
    records = [read_record(record_of(layout.errors(scene))) for scene in sorted(scene_ids)]
    usable = [record for record in records if record["status"] != "skipped"]
    orthos = {side for record in usable if record["trains"] for side in record["orthos"]}
    sites = defaultdict(list)
    for record in usable:
        sites[record["site"]].append(record)
    sightings = (
        sighting
        for scenes in sites.values()
        for sighting in _audit_site(layout, scenes, orthos, always_masks)
    )
    audit = Audit(len(usable), tuple(gather(sightings, len(usable))))
    save(layout.audit(), audit)
    return audit
