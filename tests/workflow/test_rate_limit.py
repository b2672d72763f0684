"""Under the real Snakemake, whose internals the lifting relies on."""

import subprocess
import sys

import pytest

SNAKEFILE = """
from delemera.workflow.internals import lift_default_rate_limit

onstart:
    lift_default_rate_limit(workflow.scheduler)

rule all:
    input: "a", "b"

rule wait:
    output: touch("{name}")
    shell: "sleep 2.5"
"""


@pytest.mark.parametrize(
    ("arguments", "polls"), [([], False), (["--max-jobs-per-timespan", "50/1s"], True)]
)
def test_the_scheduler_polls_only_under_a_users_own_limit(tmp_path, arguments, polls):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    command = [sys.executable, "-m", "snakemake", "--cores", "1", "--verbose", *arguments]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (run.stderr.count("Resources before job selection") > 3) == polls
