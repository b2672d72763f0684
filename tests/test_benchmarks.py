"""The benchmarks' runner and arithmetic. Nothing here is timed."""

import json

import pytest
import torch
from scipy.stats import ttest_rel

from benchmarks import run
from benchmarks.gpu import AtPrecision, Check, finished, run_checks, skills
from benchmarks.searching.paired import gain
from delemera.cluster.tasks import Failure
from tests.support.tasks import task


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs the runner in a repository whose one benchmark prints its argument."""
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/say.py").write_text(
        "import sys\nopen('calls', 'a').write('x')\nprint('{progress')\nprint(sys.argv[1])"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "REPO", tmp_path)
    commands = {"bad": "say words", "good": 'say {{"a":1}}', "real": "say {data}"}
    monkeypatch.setattr(run, "ROWS", {name: run.Row(text) for name, text in commands.items()})

    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["run", *arguments])
        with pytest.raises(SystemExit) as end:
            run.main()
        return int(end.value.code), len((tmp_path / "calls").read_text())

    return call


def test_a_failed_row_stops_no_other_and_only_it_is_run_again(bench, tmp_path, capsys):
    assert bench() == (1, 2)
    assert "real: skipped" in capsys.readouterr().out
    (saved,) = (tmp_path / "results/bench").iterdir()
    assert (saved.name, json.loads(saved.read_text())["result"]) == ("good.json", {"a": 1})
    assert bench() == (1, 3)


def test_a_finished_row_is_repeated_on_request_or_when_the_code_changes(bench, tmp_path):
    assert [bench("good"), bench("good"), bench("good", "--again")] == [(0, 1), (0, 1), (0, 2)]
    (tmp_path / "benchmarks/new.py").write_text("pass")
    assert bench("good") == (0, 3)
    assert bench("no such row") == (2, 3)


def test_a_paired_gain_has_scipys_interval():
    ours, theirs = [0.3, 0.5, 0.45, 0.2], [0.28, 0.51, 0.4, 0.17]
    assert gain(ours, theirs).interval == pytest.approx(
        tuple(ttest_rel(ours, theirs).confidence_interval())
    )


def test_a_gpu_check_that_fails_gives_its_text_and_ends_no_other(capsys):
    checks = {
        "six GPUs": lambda: finished(Failure("error", "NCCL cannot reach rank 3")),
        "far": lambda: Check(0.1, 0.3),
        "near": lambda: Check(0.29, 0.3),
    }
    done = run_checks(checks)
    assert [check and check.has_passed for check in done.values()] == [None, False, True]
    assert "NCCL cannot reach rank 3" in capsys.readouterr().out


def test_half_precision_is_not_measured_on_a_variant_that_would_train_in_float32(small_project):
    small_project.fit({"name": "raw", "normalize": "none"})
    with pytest.raises(ValueError, match="trains in float32"):
        skills([task(small_project, variant="raw")], AtPrecision(dtype=torch.bfloat16))
