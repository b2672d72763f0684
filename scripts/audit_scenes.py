"""Audit every scene for faults that training cannot reveal."""

from pathlib import Path
from typing import Any

from delemera.audit.run import audit_scenes
from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.geodata.pairs.records import read_pairs


def main(job: Any) -> None:
    layout = Layout(Path(job.config["results"]))
    ids, max_shift = job.params.table["ids"], job.config["align"]["max_shift"]
    table = Path(job.config["scenes"]).name if job.config["scenes"] else "the scene table"
    pairs = read_pairs(layout) if job.input.pairs else []
    audit_scenes(layout, ids, job.params.always_masks, max_shift, table, pairs)


run_rule(main, globals())
