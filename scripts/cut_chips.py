"""Cut every scene into chips, and split them by ground."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.dataset.chips import cut_chips


def main(job: Any) -> None:
    cut_chips(
        Layout(Path(job.config["results"])),
        job.params.table["ids"],
        job.params.settings,
        job.params.seed,
    )


run_rule(main, globals())
