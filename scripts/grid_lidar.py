"""Grid one site's LiDAR."""

from pathlib import Path
from typing import Any

from delemera.geodata.truth import grid_site
from delemera.job import run_rule
from delemera.layout import Layout
from delemera.sources import Source


def main(job: Any) -> None:
    layout, source = Layout(Path(job.config["results"])), Source(**job.params.source)
    grid_site(layout, job.wildcards.site, source, job.params.settings, job.config["strict"])


run_rule(main, globals())
