"""Audit every scene for faults that training cannot reveal."""

from pathlib import Path
from typing import Any

from delemera.audit.run import audit_scenes
from delemera.core.job import run_rule
from delemera.core.layout import Layout


def main(job: Any) -> None:
    layout = Layout(Path(job.config["results"]))
    audit_scenes(layout, job.params.table["ids"], job.params.always_masks)


run_rule(main, globals())
