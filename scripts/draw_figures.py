"""Draw every figure from the stored results."""

from pathlib import Path
from typing import Any

from delemera.config.variants import ClaheSettings
from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.reporting.figures import draw_figures
from delemera.reporting.results import Results


def main(job: Any) -> None:
    layout = Layout(Path(job.config["results"]))
    clahe = ClaheSettings(**job.params.clahe)
    draw_figures(Results(layout, job.params.table["ids"], clahe, bool(job.input.pairs)))


run_rule(main, globals())
