"""Map one scene's errors."""

from pathlib import Path
from typing import Any

from delemera.geodata.error_maps import map_errors
from delemera.job import run_rule
from delemera.layout import Layout


def main(job: Any) -> None:
    map_errors(Layout(Path(job.config["results"])), job.wildcards.scene)


run_rule(main, globals())
