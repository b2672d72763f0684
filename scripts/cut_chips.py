"""Cut every scene into chips, and split them by ground."""

from pathlib import Path
from typing import Any

from delemera.config.loading import resolve_settings
from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.dataset.chips import cut_chips
from delemera.dataset.splits import Split
from delemera.geodata.pairs.records import read_pairs


def main(job: Any) -> None:
    settings = resolve_settings(job.config)
    layout = Layout(Path(settings.results))
    pairs = read_pairs(layout) if job.input.pairs else []
    cut_chips(layout, job.params.table["ids"], settings.chips, Split.of(settings), pairs)


run_rule(main, globals())
