"""Write report.html."""

from pathlib import Path
from typing import Any

from delemera.config.loading import resolve_settings
from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.reporting.report import write_report
from delemera.reporting.results import Results


def main(job: Any) -> None:
    settings = resolve_settings(job.config)
    layout = Layout(Path(settings.results))
    results = Results(layout, job.params.table["ids"], settings.clahe, bool(job.input.pairs))
    write_report(results, settings, job.params.table["without_truth"])


run_rule(main, globals())
