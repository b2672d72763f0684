"""Put one scene's truth, DSM and orthos on its WGS84 grid."""

from pathlib import Path
from typing import Any

from delemera.geodata.reproject import reproject_scene
from delemera.job import run_rule
from delemera.layout import Layout
from delemera.sources import Source


def main(job: Any) -> None:
    layout, scene = Layout(Path(job.config["results"])), job.params.scene
    reproject_scene(
        layout,
        job.wildcards.scene,
        scene["site"],
        Source(**scene["dsm"]),
        scene["orthos"],
        job.params.settings,
        job.config["strict"],
    )


run_rule(main, globals())
