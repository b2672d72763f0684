"""Judge the trials and the audit."""

from delemera.core.job import RuleJob, run_rule
from delemera.diagnosis.verdict import write_verdict


def main(job: RuleJob) -> None:
    write_verdict(job.layout, job.params["margin"], job.params["confidence"])


run_rule(main)
