"""Add to each chip what `local` or `others` needs from beyond it."""

from delemera.core.job import RuleJob, run_rule
from delemera.dataset.context import write_context
from delemera.geodata.pairs.records import pairs_read_by


def main(job: RuleJob) -> None:
    layout = job.layout
    pairs = pairs_read_by(job)
    write_context(layout, job.wildcards["kind"], job.params["table"]["ids"], pairs)


run_rule(main)
