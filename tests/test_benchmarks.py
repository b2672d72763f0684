"""The benchmarks' runner and arithmetic. Nothing here is timed."""

import json

import pytest

from benchmarks import run
from benchmarks.simulated_job import simulate
from benchmarks.utilisation import utilisation
from delemera.config.search import SearchSettings

SEARCH = SearchSettings(initial_population=4, champion_factor=3, timeout=240, births=400)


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


def test_utilisation_counts_the_ramp_and_the_gaps_but_not_the_drain():
    assert utilisation(0, [(1, 5), (0, 30), (7, 10), (10, 99)], 2) == (4 + 10 + 3) / 20


@pytest.mark.parametrize(("driver_seconds", "expected"), [(0.001, 1.0), (5, 0.5)])
def test_a_simulated_driver_feeds_no_more_workers_than_its_ceiling_allows(driver_seconds, expected):
    job = simulate(4, driver_seconds, lambda _: 10, SEARCH, None)
    assert job["births_scored"] == 400
    assert job["utilisation_before_drain"] == pytest.approx(expected, abs=0.01)


def test_a_simulated_job_leaves_time_for_its_champion():
    job = simulate(2, 0.001, lambda _: 100, SEARCH, hours=1)
    assert 0 < job["births_scored"] == job["births_started"] < 2 * 36
    assert 2400 < 3600 * job["search_hours"] < 3600 - 4 * 100
