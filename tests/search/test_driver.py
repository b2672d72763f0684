"""The driver script, run alone."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import yaml
from distributed import LocalCluster

import delemera
from delemera.config.loading import merge
from delemera.config.search import SearchSettings
from delemera.evolution.individuals import Birth, Individual, Outcome
from delemera.search.clock import Clock
from delemera.search.driver import NothingWorksError, SearchWatcher
from delemera.search.folder import locked
from tests.support.files import REPO
from tests.support.kills import search_under_fire
from tests.support.tasks import wait_for
from tests.support.workflow import Workflow

# Each test starts `run_search.py` as its rule does.
pytestmark = pytest.mark.workflow


class Driver(Workflow):
    def command(self, *arguments, **changes):
        config = merge(self.config | {"scenes": "unused.csv"}, changes)
        (self.folder / "run.yaml").write_text(yaml.safe_dump(config))
        script = str(REPO / "scripts/run_search.py")
        return [sys.executable, script, "global", "--configfile", "run.yaml", *arguments]

    def births(self):
        return [(e["birth"], e["parent"], e["genome"], e["fitness"]) for e in self.evaluated()]


@pytest.fixture
def driver(small_project, tmp_path):
    shutil.copytree(small_project.layout.root, tmp_path / "results")
    return Driver(tmp_path, scenes="", search={"workers": 1})


@pytest.fixture(scope="module")
def users_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        yield "--scheduler", cluster.scheduler_address


def test_one_worker_and_one_seed_give_the_same_births_and_scores_twice(driver, users_cluster):
    assert "6/6 births, best skill" in driver.run(search={"births": 6})
    births, summary = driver.births(), driver.summary()
    assert [parent is None for _, parent, _, _ in births] == [True] * 2 + [False] * 4
    assert summary["champion"]["fitness"] == max(birth[3] for birth in births)
    assert summary["champion"]["training"]["validation"]["skill"] >= summary["champion"]["fitness"]

    # The second time on the user's own cluster, and in two parts.
    shutil.rmtree(driver.results / "search")
    driver.run(*users_cluster, search={"births": 3})
    driver.run(*users_cluster, search={"births": 6})
    assert (driver.births(), driver.summary()) == (births, summary)

    # A copy that follows no link is a whole model, and a new search says why and touches no other.
    shutil.copytree(driver.results / "search/global/model", driver.folder / "backup", symlinks=True)
    assert not (driver.results / "search/global/model").is_symlink()
    assert delemera.load_model(driver.folder / "backup").genome == summary["champion"]["genome"]
    (old,) = (driver.results / "search/global/runs").iterdir()
    before = {file: file.read_bytes() for file in old.rglob("*") if file.is_file()}
    said = driver.run(*users_cluster, search={"births": 1, "seed": 5})
    assert "a new search, because `seed` was 0 and is 5" in said
    assert before == {file: file.read_bytes() for file in before}
    assert len(list(old.parent.iterdir())) == 2


def test_the_baseline_strategies(driver, users_cluster):
    driver.run(*users_cluster, search={"strategy": "random"})
    assert [entry["parent"] for entry in driver.evaluated()] == [None] * 4
    grid = {"learning_rate": [1e-3, 1e-2], "schedule": ["cosine"], "batch_size": [2]}
    grid |= {"momentum": [0], "weight_decay": [0]}
    training = {"epochs": 1, "steps_per_epoch": 1, "validation_chips": 1}
    driver.run(*users_cluster, search={"strategy": "grid", "grid": grid}, training=training)
    assert sorted(entry["genome"]["learning_rate"] for entry in driver.evaluated()) == [1e-3, 1e-2]
    assert all(entry["parameters"] > 1_300_000 for entry in driver.evaluated())
    assert not driver.summary()["short_of_budget"]


def test_if_everything_fails_it_stops_early_and_the_births_are_tried_again(driver, users_cluster):
    shard = next((driver.results / "chips.zarr/dsm/c").rglob("0/0/0"))
    content = shard.read_bytes()
    shard.write_bytes(content[:100])
    command = driver.command(*users_cluster, search={"births": 500})
    failed = subprocess.run(command, cwd=driver.folder, capture_output=True, text=True)
    assert failed.returncode == 1
    assert "All 4 evaluations failed" in failed.stderr
    assert "read_chunk" in failed.stderr
    shard.write_bytes(content)
    driver.run(*users_cluster)
    assert driver.summary()["statuses"] == {"ok": 4}


def test_it_drains_before_a_deadline_and_still_writes_results(driver, users_cluster):
    driver.environment = os.environ | {"DELEMERA_DEADLINE": str(time.time() + 12)}
    driver.run(*users_cluster, search={"births": 100_000})
    summary = driver.summary()
    assert summary["short_of_budget"]
    assert summary["births"] == len(driver.evaluated()) < 100_000


def test_ctrl_c_ends_it_without_a_traceback(driver):
    process = driver.start(search={"births": 100_000})
    wait_for(driver.evaluated)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(120) == -signal.SIGINT
    assert "Traceback" not in (driver.folder / "output.txt").read_text()


def test_two_drivers_cannot_write_one_journal(driver):
    with locked(driver.results / "search/global"):
        assert f"another driver (process {os.getpid()}" in driver.run(fails=True)
    assert driver.evaluated() == []


def test_kills_of_the_driver_and_its_workers_lose_and_double_nothing(driver):
    command = driver.command(search={"births": 60, "workers": 2})
    journal = driver.results / "search/global/journal.jsonl"
    kills = search_under_fire(
        command, driver.folder, journal, ["worker", "trainer", "driver"], seed=0
    )
    assert kills == 3
    assert sorted(entry["birth"] for entry in driver.evaluated()) == list(range(60))
    assert driver.summary()["statuses"] == {"ok": 60}
    entries = map(json.loads, journal.read_text().splitlines())
    assert sum(entry["event"] == "born" for entry in entries) == 60


def test_quick_failures_do_not_stop_a_search_whose_slow_births_still_run(tmp_path):
    watcher = SearchWatcher("a", [], 500, Clock(SearchSettings(), None), tmp_path / "status")
    for number in range(1, 100):
        watcher.notice(Individual(Birth(number, None, {}), Outcome("out_of_memory")))
    with pytest.raises(NothingWorksError, match="All 100 evaluations failed"):
        watcher.notice(Individual(Birth(0, None, {}), Outcome("out_of_memory")))
