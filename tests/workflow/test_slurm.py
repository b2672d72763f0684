import os
import subprocess

import pytest

from tests.support.files import REPO
from tests.support.tasks import wait_for
from tests.support.workflow import Workflow

pytestmark = pytest.mark.skipif(
    "DELEMERA_TEST_SLURM" not in os.environ, reason="needs the Slurm that .ci/with-slurm starts"
)
PROFILE = ("--profile", str(REPO / "slurm"), "--seconds-between-status-checks", "1")


def test_births_land_on_every_node_and_a_cancelled_search_resumes(tmp_path):
    cluster = {"nodes": 3, "walltime": 20, "interface": "lo"}
    workflow = Workflow(tmp_path, cluster=cluster, search={"births": 10_000})

    def nodes():
        assert process.poll() is None, (tmp_path / "output.txt").read_text()
        return {entry["worker"].split("/")[0] for entry in workflow.evaluated()}

    process = workflow.start(*PROFILE, "--", "search")
    try:
        wait_for(lambda: nodes() == {"n1", "n2", "n3"}, 400)
    finally:
        subprocess.run(["scancel", "--name", "delemera-run_search"], check=True)
    assert process.wait(120) != 0
    before = workflow.evaluated()

    births = max(entry["birth"] for entry in before) + 8
    workflow.run(*PROFILE, "--", "search", search={"births": births})
    after = workflow.evaluated()
    assert after[: len(before)] == before
    assert sorted(entry["birth"] for entry in after) == list(range(births))
    assert all(entry["status"] == "ok" for entry in after)
    assert not workflow.summary()["short_of_budget"]


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"nodes": 4}, "at most 3"),
        ({"walltime": 121}, "at most 120"),
        ({"queue": "gpu"}, "no partition"),
    ],
)
def test_the_partitions_own_limits_are_checked_first(tmp_path, cluster, message):
    assert message in Workflow(tmp_path, cluster=cluster).run(*PROFILE, fails=True)
