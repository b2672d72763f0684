"""Rate the DSMs of a project that has no truth, fuse them, or both."""

from delemera.cluster.cluster_pool import workflow_pool
from delemera.cluster.machines import Allocation
from delemera.config.loading import resolve_settings
from delemera.core.files import scratch_folder
from delemera.core.job import RuleJob, run_rule
from delemera.prediction.stages import rate_and_fuse


def main(job: RuleJob) -> None:
    settings = resolve_settings(job.config)
    rules = [recipe.rule for recipe in job.recipes]
    with (
        scratch_folder(job.layout.root / "-".join(rules)) as folder,
        workflow_pool(folder, settings, Allocation.of_this_job().site, job.threads) as pool,
    ):
        rate_and_fuse(settings, pool, "rate_dsms" in rules, "fuse_dsms" in rules)


run_rule(main)
