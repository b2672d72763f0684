"""Write scenes.csv."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.geodata.pairs.records import read_pairs
from delemera.geodata.scene_summary import tabulate_scenes


def main(job: Any) -> None:
    layout = Layout(Path(job.config["results"]))
    pairs = read_pairs(layout) if job.input.pairs else []
    tabulate_scenes(layout, job.params.table["ids"], job.params.strict, pairs)


run_rule(main, globals())
