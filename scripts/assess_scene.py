"""Measure one DSM's accuracy, and move it onto its truth."""

from delemera.audit.accuracy import GroundFiles, SparseRow, assess_scene
from delemera.core.job import RuleJob, run_rule


def main(job: RuleJob) -> None:
    files = GroundFiles(**job.params["files"])
    row = SparseRow.of(job.params["row"])
    assess_scene(job.layout, job.wildcards["scene"], files, job.config["strict"], row)


run_rule(main)
