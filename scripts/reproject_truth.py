"""Put one scene's truth, DSM and orthos on its WGS84 grid."""

from pathlib import Path

from delemera.config.geodata import ReprojectSettings
from delemera.core.files import Record
from delemera.core.job import run_command
from delemera.core.layout import Layout
from delemera.geodata.reproject import reproject_scene
from delemera.inputs.sources import Source


def main(results: str, scene: str, strict: bool, row: Record, settings: Record) -> None:
    layout, dsm, chosen = Layout(Path(results)), Source(**row["dsm"]), ReprojectSettings(**settings)
    reproject_scene(layout, scene, row["site"], dsm, row["orthos"], chosen, strict, row["bands"])


run_command(main)
