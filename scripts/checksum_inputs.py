"""List the input files with their checksums."""

from delemera.core.job import RuleJob, run_rule
from delemera.inputs.sources import write_checksums


def main(job: RuleJob) -> None:
    write_checksums(job.output[0], job.params["files"]["paths"])


run_rule(main)
