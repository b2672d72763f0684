"""Survey the demo town."""

from delemera.core.job import RuleJob, run_rule
from delemera.simulation.lidar import write_lidar
from delemera.simulation.town import make_town


def main(job: RuleJob) -> None:
    town = job.params["town"]
    write_lidar(make_town(**town), town["seed"], job.output)


run_rule(main)
