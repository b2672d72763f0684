"""Add to each chip what `local` or `others` needs from beyond it."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.dataset.context import write_context


def main(job: Any) -> None:
    write_context(Layout(Path(job.config["results"])), job.wildcards.kind, job.params.table["ids"])


run_rule(main, globals())
