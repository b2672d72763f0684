"""Align the truth with one scene's DSM."""

import json

from delemera.config.geodata import AlignSettings
from delemera.core.job import RuleJob, run_rule
from delemera.geodata.align.stage import align_scene


def main(job: RuleJob) -> None:
    order = json.loads(job.params["order"])
    align_scene(
        job.layout,
        job.wildcards["scene"],
        order["water"],
        AlignSettings(**order["settings"]),
        job.config["strict"],
        exclude=order["exclude"],
        known_shift=order["known_shift"],
        remove=order["remove"],
    )


run_rule(main)
