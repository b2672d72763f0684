"""Try the user's steps and networks on one chip."""

from pathlib import Path
from typing import Any

from delemera.audit.check.own_code import check_own_code
from delemera.config.loading import resolve_settings
from delemera.core.job import run_rule
from delemera.workflow.project import load_table


def main(job: Any) -> None:
    settings = resolve_settings(job.config)
    check_own_code(settings, load_table(settings), Path(job.output[0]))


run_rule(main, globals())
