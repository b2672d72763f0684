"""Rate one DSM with the base model, in a project that has no truth."""

from delemera.core.job import RuleJob, run_rule
from delemera.prediction.stages import rate_scene


def main(job: RuleJob) -> None:
    rate_scene(job.layout, job.wildcards["scene"], job.params["scene"], job.config["strict"])


run_rule(main)
