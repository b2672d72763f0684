"""Make one of the demo's stereo DSMs."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.demo.stereo import write_scene
from delemera.demo.town import make_town


def main(job: Any) -> None:
    town, paths = job.params.town, {name: Path(path) for name, path in job.output.items()}
    settings = {"seed": town["seed"], "fill_holes": job.params.fill_holes}
    write_scene(make_town(**town), settings, int(job.wildcards.number), paths)


run_rule(main, globals())
