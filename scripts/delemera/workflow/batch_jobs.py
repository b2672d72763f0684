"""A run under a cluster profile, which takes over the batch jobs of any run that was killed."""

import sys
from collections.abc import Callable
from typing import Any

from delemera.batch.adapter import success_mark
from delemera.batch.ledger import abandoned_job_warnings, abandoned_ledgers, adopt_jobs
from delemera.batch.machines import SITES
from delemera.batch.profile import await_jobs, check_request, open_submissions
from delemera.config.cluster import ClusterSettings
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.workflow.internals import before_planning
from delemera.workflow.stamps import StampBook


def _reattach(
    site: str,
    cluster: ClusterSettings,
    book: StampBook,
    poll_seconds: float,
    say: Callable[[str], None],
) -> None:
    """The jobs are awaited before anything is planned.

    Snakemake would group what is left differently, and deletes a job's outputs as it submits it.
    """
    ledger = open_submissions(site, cluster)
    if abandoned := abandoned_ledgers(ledger):
        adopt_jobs(ledger, abandoned)
        try:
            await_jobs(SITES[site], ledger, poll_seconds, say)
        finally:
            book.finish_batch_jobs(lambda job: success_mark(job).exists())


def submit_to(
    site: str,
    workflow: Any,
    settings: Settings,
    book: StampBook,
    uses_conda: bool,
    say: Callable[[str], None],
) -> None:
    """Before planning: refuse what the site would reject, warn, and reattach."""

    def prepare() -> None:
        is_dry_run, jobs = workflow.output_settings.dryrun, workflow.resource_settings.nodes or 1
        cluster, warnings = check_request(site, settings, is_dry_run, jobs, uses_conda)
        if is_dry_run:
            warnings += abandoned_job_warnings()
        for warning in warnings:
            say(f"Warning: {warning}")
        if not is_dry_run:
            poll_seconds = workflow.remote_execution_settings.seconds_between_status_checks
            _reattach(site, cluster, book, poll_seconds, say)

    def prepare_or_exit() -> None:
        try:
            prepare()
        except DelemeraError as error:
            sys.exit(f"\nError: {error}\n")

    before_planning(workflow, prepare_or_exit)
