"""Read every ready-made pair."""

from pathlib import Path
from typing import Any

from delemera.config.loading import resolve_settings
from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.geodata.pairs.stage import gather_pairs
from delemera.workflow.project import load_table


def main(job: Any) -> None:
    settings = resolve_settings(job.config)
    gather_pairs(Layout(Path(settings.results)), load_table(settings), settings)


run_rule(main, globals())
