"""Audit every scene for faults that training cannot reveal."""

from pathlib import Path
from typing import Any

from delemera.audit.run import audit_scenes
from delemera.core.job import run_rule
from delemera.core.layout import Layout


def main(job: Any) -> None:
    layout = Layout(Path(job.config["results"]))
    ids, max_shift = job.params.table["ids"], job.config["align"]["max_shift"]
    table = Path(job.config["scenes"]).name if job.config["scenes"] else "the scene table"
    audit_scenes(layout, ids, job.params.always_masks, max_shift, table)


run_rule(main, globals())
