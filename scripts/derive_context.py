"""Add to each chip what `local` or `others` needs from beyond it."""

from delemera.core.job import RuleJob, run_rule
from delemera.core.records import parse
from delemera.dataset.context import Hint, write_context
from delemera.geodata.pairs.records import pairs_read_by


def main(job: RuleJob) -> None:
    layout = job.layout
    pairs = pairs_read_by(job)
    hints = parse(dict[str, Hint], job.params["hints"])
    write_context(layout, job.wildcards["kind"], job.params["table"]["ids"], pairs, hints)


run_rule(main)
