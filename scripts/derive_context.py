"""Add to each chip what `local` or `others` needs from beyond it."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.dataset.context import write_context
from delemera.geodata.pairs.records import read_pairs


def main(job: Any) -> None:
    layout = Layout(Path(job.config["results"]))
    pairs = read_pairs(layout) if job.input.pairs else []
    write_context(layout, job.wildcards.kind, job.params.table["ids"], pairs)


run_rule(main, globals())
