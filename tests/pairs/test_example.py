"""examples/pairs, from its folder of chips to the report."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.support.files import REPO
from tests.support.workflow import Workflow

EXAMPLE = REPO / "examples/pairs"


@pytest.mark.workflow
def test_a_folder_of_chips_reaches_a_verdict_with_no_job_for_each(tmp_path):
    shutil.copy(EXAMPLE / "config.yaml", tmp_path)
    making = [EXAMPLE / "make_pairs.py", "chips", "--count", "100", "--side", "32"]
    for command in (making, ["-m", "delemera", "init", ".", "--pairs", "chips"]):
        subprocess.run([sys.executable, *command], cwd=tmp_path, check=True)
    (tmp_path / "scenes.csv").rename(tmp_path / "pairs.csv")
    (tmp_path / "chips/error/00007.npy").write_text("damaged")
    config = yaml.safe_load((EXAMPLE / "config.yaml").read_text())
    workflow = Workflow(tmp_path, scenes="", diagnose=config["diagnose"])
    workflow.config["scenes"] = "pairs.csv"

    output = workflow.run()
    assert "skipped 1 of 100 pairs" in output
    assert len(list(workflow.results.glob("stamps/**/*.stamp"))) < 15
    verdict = json.loads((workflow.results / "verdict.json").read_text())
    assert verdict["variants"]["global"]["verdict"] == "learnable"
    assert not [found for found in verdict["findings"] if found["corrupts_scores"]]
    report = (workflow.results / "report.html").read_text()
    assert "These figures need a truth, and were left out" in report
    assert "00007.npy" in report
    assert not (workflow.results / "figures/alignment.png").exists()

    shutil.copy(tmp_path / "chips/error/00008.npy", tmp_path / "chips/error/00007.npy")
    assert workflow.planned()["gather_pairs"] == 1
