"""Map one scene's errors."""

from pathlib import Path

from delemera.core.job import run_command
from delemera.core.layout import Layout
from delemera.geodata.error_maps import map_errors


def main(results: str, scene: str, **_: bool) -> None:
    map_errors(Layout(Path(results)), scene)


run_command(main)
