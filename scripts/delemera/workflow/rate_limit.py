"""Snakemake's default limit on job starts is never reached, and takes up to a core to enforce.

With any limit, each pass of its scheduler arms a timer for another pass, and each finished job
starts one more such chain. After a few hundred jobs it never rests. No flag lifts the limit.
"""

from typing import Any

_DEFAULT_JOBS, _DEFAULT_SECONDS = 100, 1


def lift_default_rate_limit(scheduler: Any) -> None:
    """A user's own `--max-jobs-per-timespan` stays."""
    limiter = getattr(scheduler, "job_rate_limiter", None)
    if limiter and (limiter.max_jobs, limiter.timespan) == (_DEFAULT_JOBS, _DEFAULT_SECONDS):
        scheduler.job_rate_limiter = None
