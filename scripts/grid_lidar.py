"""Grid one site's LiDAR."""

import json

from delemera.config.geodata import GridSettings
from delemera.core.job import RuleJob, run_rule
from delemera.geodata.truth import grid_site
from delemera.inputs.sources import Source


def main(job: RuleJob) -> None:
    order = json.loads(job.params["order"])
    source = Source(**order["source"])
    settings = GridSettings(**order["settings"])
    grid_site(job.layout, job.wildcards["site"], source, settings, job.config["strict"])


run_rule(main)
