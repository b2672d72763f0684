"""Try the user's steps and networks on one chip."""

from delemera.config.loading import resolve_settings
from delemera.core.job import RuleJob, run_rule
from delemera.project.own_code import check_own_code
from delemera.workflow.project import load_table


def main(job: RuleJob) -> None:
    settings = resolve_settings(job.config)
    check_own_code(settings, load_table(settings), job.output[0])


run_rule(main)
