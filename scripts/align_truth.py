"""Align the truth with one scene's DSM."""

from pathlib import Path
from typing import Any

from delemera.geodata.align import align_scene
from delemera.job import run_rule
from delemera.layout import Layout


def main(job: Any) -> None:
    layout, water = Layout(Path(job.config["results"])), job.params.scene["water"]
    align_scene(layout, job.wildcards.scene, water, job.params.settings, job.config["strict"])


run_rule(main, globals())
