"""Put one scene's truth, DSM and orthos on its WGS84 grid."""

from pathlib import Path

from delemera.core.files import Record
from delemera.core.job import run_command
from delemera.core.layout import Layout
from delemera.geodata.reproject import reproject_scene
from delemera.inputs.sources import Source


def main(results: str, scene: str, strict: bool, row: Record, settings: Record) -> None:
    layout, dsm = Layout(Path(results)), Source(**row["dsm"])
    reproject_scene(layout, scene, row["site"], dsm, row["orthos"], settings, strict, row["bands"])


run_command(main)
