"""Map one scene's errors."""

from pathlib import Path

from delemera.geodata.error_maps import map_errors
from delemera.job import run_command
from delemera.layout import Layout


def main(results: str, scene: str, **_: bool) -> None:
    map_errors(Layout(Path(results)), scene)


run_command(main)
