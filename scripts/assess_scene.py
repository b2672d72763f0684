"""Measure one DSM's accuracy, and move it onto the LiDAR."""

from delemera.audit.accuracy import GroundFiles, assess_scene
from delemera.core.job import RuleJob, run_rule


def main(job: RuleJob) -> None:
    files = GroundFiles(**job.params["files"])
    assess_scene(job.layout, job.wildcards["scene"], files, job.config["strict"])


run_rule(main)
