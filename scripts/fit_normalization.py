"""Fit one variant on the training split."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.dataset.normalize import fit_variant


def main(job: Any) -> None:
    fit_variant(Layout(Path(job.config["results"])), job.params.variant)


run_rule(main, globals())
