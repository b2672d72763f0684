"""Read every ready-made pair."""

from delemera.config.loading import resolve_settings
from delemera.core.job import RuleJob, run_rule
from delemera.geodata.pairs.stage import gather_pairs
from delemera.workflow.project import load_table


def main(job: RuleJob) -> None:
    settings = resolve_settings(job.config)
    gather_pairs(job.layout, load_table(settings), settings)


run_rule(main)
