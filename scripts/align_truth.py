"""Align the truth with one scene's DSM."""

from pathlib import Path

from delemera.config.align import AlignSettings
from delemera.core.files import Record
from delemera.core.job import run_command
from delemera.core.layout import Layout
from delemera.geodata.align.scene import align_scene


def main(
    results: str,
    scene: str,
    strict: bool,
    water: str | None,
    exclude: str | None,
    known_shift: tuple[float, float] | None,
    remove: list[str] | None,
    settings: Record,
) -> None:
    align_scene(
        Layout(Path(results)),
        scene,
        water,
        AlignSettings(**settings),
        strict,
        exclude=exclude,
        known_shift=known_shift,
        remove=remove,
    )


run_command(main)
