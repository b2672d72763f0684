"""Say what every input is understood to be, and list every problem."""

from delemera.config.loading import resolve_settings
from delemera.core.job import RuleJob, run_rule
from delemera.project.check import check_project
from delemera.workflow.project import load_table


def main(job: RuleJob) -> None:
    settings = resolve_settings(job.config)
    check_project(settings, load_table(settings), job.output[0], job.params["cores"])


run_rule(main)
