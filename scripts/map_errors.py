"""Map one scene's errors."""

from delemera.core.job import RuleJob, run_rule
from delemera.geodata.error_maps import map_errors


def main(job: RuleJob) -> None:
    map_errors(job.layout, job.wildcards["scene"])


run_rule(main)
