"""Align the truth with one scene's DSM."""

from pathlib import Path

from delemera.files import Record
from delemera.geodata.align import align_scene
from delemera.job import run_command
from delemera.layout import Layout


def main(results: str, scene: str, strict: bool, water: str | None, settings: Record) -> None:
    align_scene(Layout(Path(results)), scene, water, settings, strict)


run_command(main)
