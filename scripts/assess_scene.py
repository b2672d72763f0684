"""Measure one DSM's accuracy, and move it onto the LiDAR."""

from delemera.audit.accuracy import assess_scene
from delemera.core.job import RuleJob, run_rule


def main(job: RuleJob) -> None:
    assess_scene(job.layout, job.wildcards["scene"], job.params["classes"], job.config["strict"])


run_rule(main)
