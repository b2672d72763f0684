"""Rate one scene that has no truth, with one variant's champion."""

from delemera.core.job import RuleJob, run_rule
from delemera.prediction.stages import predict_scene


def main(job: RuleJob) -> None:
    variant = job.wildcards["variant"]
    scene = job.wildcards["scene"]
    predict_scene(job.layout, variant, scene, job.params["scene"], job.config["strict"])


run_rule(main)
