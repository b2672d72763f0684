"""Write report.html."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.reporting.report import write_report
from delemera.reporting.results import Results


def main(job: Any) -> None:
    layout = Layout(Path(job.config["results"]))
    results = Results(layout, job.params.table["ids"], job.config["clahe"])
    write_report(results, job.config, job.params.table["without_truth"])


run_rule(main, globals())
