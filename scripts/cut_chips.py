"""Cut every scene into chips, and split them by ground."""

from delemera.config.loading import resolve_settings
from delemera.core.job import RuleJob, run_rule
from delemera.dataset.chips import cut_chips
from delemera.dataset.splits import Split
from delemera.geodata.pairs.records import pairs_read_by


def main(job: RuleJob) -> None:
    settings = resolve_settings(job.config)
    layout = job.layout
    pairs = pairs_read_by(job)
    cut_chips(layout, job.params["table"]["ids"], settings.chips, Split.of(settings), pairs)


run_rule(main)
