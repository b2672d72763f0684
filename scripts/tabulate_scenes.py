"""Write scenes.csv."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.geodata.scene_summary import tabulate_scenes


def main(job: Any) -> None:
    tabulate_scenes(Layout(Path(job.config["results"])), job.params.table["ids"], job.params.strict)


run_rule(main, globals())
