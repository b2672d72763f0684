"""Record where each DSM lies, for the predictions that read `others`."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.inputs.sources import Source
from delemera.prediction.dsm_list import write_dsm_list


def main(job: Any) -> None:
    sources = {name: Source(**source) for name, source in job.params.dsms.items()}
    write_dsm_list(Layout(Path(job.config["results"])), sources)


run_rule(main, globals())
