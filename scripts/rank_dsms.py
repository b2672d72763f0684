"""Rank the DSMs that `rate_scene` has mapped."""

from pathlib import Path

from delemera.core.job import RuleJob, run_rule
from delemera.prediction.stages import rank_rated


def main(job: RuleJob) -> None:
    rank_rated(job.layout, Path(job.config["scenes"]))


run_rule(main)
