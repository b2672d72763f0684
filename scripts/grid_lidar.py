"""Grid one site's LiDAR."""

from pathlib import Path

from delemera.config.geodata import GridSettings
from delemera.core.files import Record
from delemera.core.job import run_command
from delemera.core.layout import Layout
from delemera.geodata.truth import grid_site
from delemera.inputs.sources import Source


def main(results: str, site: str, strict: bool, source: Record, settings: Record) -> None:
    grid_site(Layout(Path(results)), site, Source(**source), GridSettings(**settings), strict)


run_command(main)
