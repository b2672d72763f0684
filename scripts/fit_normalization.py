"""Fit one variant on the training split."""

from delemera.config.loading import resolve_settings
from delemera.core.job import RuleJob, run_rule
from delemera.dataset.normalize import fit_variant


def main(job: RuleJob) -> None:
    settings = resolve_settings(job.config)
    variant = settings.variant(job.wildcards["variant"])
    fit_variant(job.layout, variant, settings.clahe)


run_rule(main)
