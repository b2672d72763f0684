"""Fit one variant on the training split."""

from pathlib import Path
from typing import Any

from delemera.config.loading import resolve_settings
from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.dataset.normalize import fit_variant


def main(job: Any) -> None:
    settings = resolve_settings(job.config)
    variant = settings.variant(job.wildcards.variant)
    fit_variant(Layout(Path(settings.results)), variant, settings.clahe)


run_rule(main, globals())
