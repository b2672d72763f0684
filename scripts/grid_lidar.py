"""Grid one site's LiDAR."""

from pathlib import Path

from delemera.files import Record
from delemera.geodata.truth import grid_site
from delemera.job import run_command
from delemera.layout import Layout
from delemera.sources import Source


def main(results: str, site: str, strict: bool, source: Record, settings: Record) -> None:
    grid_site(Layout(Path(results)), site, Source(**source), settings, strict)


run_command(main)
