"""Align the truth with one scene's DSM."""

from pathlib import Path

from delemera.core.files import Record
from delemera.core.job import run_command
from delemera.core.layout import Layout
from delemera.geodata.align.scene import align_scene


def main(
    results: str, scene: str, strict: bool, water: str | None, settings: Record, **_: object
) -> None:
    align_scene(Layout(Path(results)), scene, water, settings, strict)


run_command(main)
