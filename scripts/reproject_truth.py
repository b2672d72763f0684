"""Put one scene's truth, DSM and orthos on its WGS84 grid."""

import json

from delemera.config.geodata import ReprojectSettings
from delemera.core.job import RuleJob, run_rule
from delemera.geodata.reproject import reproject_scene
from delemera.inputs.sources import Source


def main(job: RuleJob) -> None:
    order = json.loads(job.params["order"])
    row = order["row"]
    reproject_scene(
        job.layout,
        job.wildcards["scene"],
        row["site"],
        Source(**row["dsm"]),
        row["orthos"],
        ReprojectSettings(**order["settings"]),
        job.config["strict"],
        row["bands"],
    )


run_rule(main)
