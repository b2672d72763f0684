"""Under the real Snakemake."""

import subprocess
import sys

import pytest

SNAKEFILE = """
from delemera.workflow.reruns import lift_default_rate_limit

def targets(wildcards):
    lift_default_rate_limit(workflow.scheduling_settings)
    return ["a", "b"]

rule all:
    input: targets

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
