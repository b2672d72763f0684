"""Judge the trials and the audit."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.diagnosis.verdict import write_verdict


def main(job: Any) -> None:
    write_verdict(Layout(Path(job.config["results"])), job.params.margin, job.params.confidence)


run_rule(main, globals())
