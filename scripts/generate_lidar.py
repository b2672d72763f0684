"""Survey the demo town."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.demo.lidar import write_lidar
from delemera.demo.town import make_town


def main(job: Any) -> None:
    town = job.params.town
    write_lidar(make_town(**town), town["seed"], [Path(tile) for tile in job.output])


run_rule(main, globals())
