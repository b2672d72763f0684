"""A run under a cluster profile, which takes over the batch jobs of any run that was killed."""

from collections.abc import Callable, Sequence

from delemera.batch.ledger import abandoned_job_warnings, abandoned_ledgers, adopt_jobs
from delemera.batch.machines import SITES
from delemera.batch.profile import await_jobs, check_request, open_submissions
from delemera.config.settings import Settings
from delemera.core.warnings import warning_lines

_POLL_SECONDS = 10
# The starts of the options with which Snakemake looks at a workflow or tidies up, and runs no job.
_WITHOUT_JOBS = (
    "--archive", "--cleanup", "--cm", "--conda-cleanup", "--conda-create", "--containerize",
    "--d3dag", "--dag", "--delete-", "--detailed-summary", "--filegraph", "--lint", "--list",
    "--report", "--rulegraph", "--summary", "--unlock",
)  # fmt: skip


def plans_jobs(arguments: Sequence[str]) -> bool:
    """From Snakemake's command line. True for a dry run too."""
    if "--report-after-run" in arguments:
        return True
    return not any(
        word in ("-D", "-S", "-l") or word.startswith(_WITHOUT_JOBS) for word in arguments
    )


def submit_to(
    site: str,
    settings: Settings,
    is_dry_run: bool,
    jobs: int,
    uses_conda: bool,
    tell: Callable[[str], None],
) -> None:
    """Refuse what the site would reject, warn, and wait for an earlier run's jobs.

    That wait comes before planning, since Snakemake would group what is left differently, and
    deletes a job's outputs as it submits it.
    """
    cluster, warnings = check_request(site, settings, is_dry_run, jobs, uses_conda)
    if is_dry_run:
        warnings += abandoned_job_warnings()
    for line in warning_lines(warnings):
        tell(line)
    if is_dry_run:
        return
    ledger = open_submissions(site, cluster)
    if abandoned := abandoned_ledgers(ledger):
        adopt_jobs(ledger, abandoned)
        await_jobs(SITES[site], ledger, _POLL_SECONDS, tell)
