"""Register the DSMs to each other, for the predictions that read `others`."""

from delemera.config.loading import resolve_settings
from delemera.core.job import RuleJob, run_rule
from delemera.prediction.stages import register_dsms
from delemera.workflow.project import Project


def main(job: RuleJob) -> None:
    register_dsms(job.layout, Project(resolve_settings(job.config)).stacked, job.threads)


run_rule(main)
