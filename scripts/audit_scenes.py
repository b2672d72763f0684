"""Audit every scene for faults that training cannot reveal."""

from pathlib import Path

from delemera.audit.stage import audit_scenes
from delemera.core.job import RuleJob, run_rule
from delemera.geodata.pairs.records import pairs_read_by


def main(job: RuleJob) -> None:
    layout = job.layout
    ids = job.params["table"]["ids"]
    max_shift = job.config["align"]["max_shift"]
    table = Path(job.config["scenes"]).name if job.config["scenes"] else "the scene table"
    pairs = pairs_read_by(job)
    audit_scenes(layout, ids, job.params["always_masks"], max_shift, table, pairs)


run_rule(main)
