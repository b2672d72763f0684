"""Real dask workers, and the processes that they train in."""

import json
import os
import signal
import socket
import ssl
import stat
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from distributed import Client, Future, Security

from delemera.cluster import dask_workers
from delemera.cluster.connect import (
    attached_cluster,
    fresh_credentials,
    local_cluster,
    security_from,
)
from delemera.cluster.dask_workers import DaskWorkers, WorkerHealth
from delemera.cluster.isolation import TaskProcesses
from delemera.cluster.staging import staged, using_node_folder
from delemera.cluster.tasks import Resources, Task, WorkerPlan
from delemera.config.search import SearchSettings
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from tests.support.files import REPO
from tests.support.tasks import task, wait_for

ACT = "tests.support.tasks:act"


def runner(ranks=1):
    return closing(TaskProcesses(Resources(ranks=ranks), []))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(REPO))
        with local_cluster(folder, Settings(search=SearchSettings(workers=2)), None) as started:
            yield started, folder


@pytest.fixture
def workers(cluster):
    started, _ = cluster
    started.client.wait_for_workers(2, timeout=120)
    with started.workers((), 1) as made:
        yield made


def on_both(workers, order=None):
    for key in range(2):
        workers.start(key, Task(ACT, order or {}))
    return [wait_for(workers.wait).result for _ in range(2)]


def unfinished(workers):
    return len(workers._running) + len(workers._orphans) + len(workers._given_up)


def marks(path):
    return list(map(int, path.read_text().split())) if path.exists() else []


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("action", "status", "cause"),
    [
        ("hang", "timeout", "no result after 1 s"),
        ("raise", "error", "the first real error"),
        ("exit", "crashed", "status 3"),
        ("kill", "crashed", "SIGKILL"),
        ("allocate", "out_of_memory", "MemoryError"),
    ],
)
def test_a_failure_is_named_and_does_not_harm_the_next(action, status, cause, ranks):
    with runner(ranks) as running:
        first, again = (running.run(Task(ACT, {}, 60))["pid"] for _ in range(2))
        outcome = running.run(
            Task(ACT, {"action": action, "rank": ranks - 1}, 1 if action == "hang" else 60)
        )
        assert (outcome.status, cause in outcome.error) == (status, True)
        assert first == again != running.run(Task(ACT, {}, 60))["pid"]
        assert not psutil.pid_exists(first)


def test_one_kill_from_outside_is_not_the_genomes_fault(tmp_path):
    with runner() as running:
        outcome = running.run(Task(ACT, {"action": "kill once", "mark": tmp_path / "m"}, 60))
    assert "pid" in outcome
    assert len(marks(tmp_path / "m")) == 2


def test_two_ranks_end_with_identical_weights_and_learn_as_one_does(small_project, tmp_path):
    job = task(small_project, steps_per_epoch=60), str(tmp_path)
    skills = []
    for ranks in (1, 2):
        with runner(ranks) as running:
            outcome = running.run(Task("tests.support.tasks:train_and_keep_weights", job, 300))
        skills.append(outcome.validation.skill)
    assert (tmp_path / "0").read_text() == (tmp_path / "1").read_text()
    assert skills[0] > 0.15
    assert skills[1] == pytest.approx(skills[0], abs=0.03)


def test_a_slow_birth_holds_up_no_other_worker(workers, tmp_path):
    workers.start(0, Task(ACT, {"action": "wait", "gate": tmp_path / "gate"}))
    for number in range(1, 8):
        assert workers.idle == 1
        workers.start(number, Task(ACT, {}))
        assert wait_for(workers.wait).key == number
    (tmp_path / "gate").touch()
    assert wait_for(workers.wait).key == 0


def test_an_outcome_too_large_to_announce_is_fetched_and_each_comes_once(workers, monkeypatch):
    fetched, result = [], Future.result
    monkeypatch.setattr(Future, "result", lambda *given: fetched.append(1) or result(*given))
    for number, size in enumerate([10, 10**5, 10]):
        workers.start(number, Task("tests.support.echo:echo", "x" * size))
        assert wait_for(workers.wait).result == "x" * size
    assert (len(fetched), workers.wait(), unfinished(workers), workers.idle) == (1, None, 0, 2)


def test_a_sick_worker_costs_no_birth_and_is_benched(workers):
    workers.start(0, Task(ACT, {}))
    genome = {"action": "sick", "node": wait_for(workers.wait).result["node"]}
    for idle_after in (2, 2, 1):
        assert all("pid" in result for result in on_both(workers, genome))
        assert (workers.idle, unfinished(workers)) == (idle_after, 0)


@pytest.mark.parametrize(("kills", "status"), [(1, "ok"), (2, "lost")])
def test_a_lost_workers_birth_is_retried_so_many_times(
    workers, tmp_path, monkeypatch, kills, status
):
    monkeypatch.setattr(dask_workers, "RETRIES", 1)
    mark = tmp_path / "mark"
    workers.start(0, Task(ACT, {"action": "wait", "gate": tmp_path / "gate", "mark": mark}))
    for kill in range(kills):
        wait_for(lambda kill=kill: workers.wait() or len(marks(mark)) > kill)
        trainer = psutil.Process(marks(mark)[kill])
        os.kill(trainer.parent().ppid(), signal.SIGKILL)
        wait_for(lambda trainer=trainer: not trainer.is_running() or trainer.status() == "zombie")
    (tmp_path / "gate").touch()
    assert getattr(wait_for(workers.wait).result, "status", "ok") == status
    assert unfinished(workers) == 0


def test_only_a_client_with_this_runs_credentials_can_connect(cluster, tmp_path):
    started, folder = cluster
    address = started.client.scheduler.address
    assert address.startswith("tls://127.0.0.1:")
    (ours,) = folder.glob(".credentials-*")
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in [ours, *ours.iterdir()])
    with Client(address, security=security_from(ours), set_as_default=False) as client:
        assert client.nthreads() is not None
    with fresh_credentials(tmp_path) as other:
        # These trust our scheduler, so it is the scheduler that has to refuse them.
        trusting = {"tls_ca_file": str(ours / "certificate.pem")}
        context = ssl.create_default_context(cafile=trusting["tls_ca_file"])
        context.check_hostname = False
        foreign = {
            "tls_client_cert": str(other / "certificate.pem"),
            "tls_client_key": str(other / "key.pem"),
        }

        class Anonymous(Security):
            def get_connection_args(self, role):
                return {"ssl_context": context}

        for where, security in [
            (address.replace("tls", "tcp"), None),
            (address, Anonymous()),
            (address, Security(**trusting, **foreign)),
        ]:
            with pytest.raises(OSError):
                Client(where, security=security, timeout=1, set_as_default=False)


def test_a_launcher_that_ends_without_workers_is_reported(cluster, monkeypatch):
    started, _ = cluster
    monkeypatch.setattr(started.client, "nthreads", dict)
    with pytest.raises(DelemeraError, match="no worker: jsrun ended"):
        DaskWorkers(
            started.client, WorkerPlan(), 60, WorkerHealth(why_no_workers=lambda: "jsrun ended")
        )


def test_chips_are_staged_where_there_is_a_disk_and_removed_by_the_last_worker(
    small_project, tmp_path
):
    store, folder = str(small_project.layout.chips()), str(tmp_path / "job")
    assert staged(store, str(tmp_path / "no disk" / "job")) == store
    with using_node_folder(folder):
        with using_node_folder(folder):
            copy = Path(staged(store, folder))
        assert (copy / "dsm/zarr.json").read_text() == Path(store, "dsm/zarr.json").read_text()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("views", "first_gpus"), [(["0,1", "0,1"], [0, 1]), (["0,1", "1,0"], [0, 0])]
)
def test_workers_divide_the_gpus_unless_their_launcher_has(cluster, workers, views, first_gpus):
    """dask-cuda numbers its workers, and shows each of them every GPU with its own first."""
    client = cluster[0].client
    for address, view in zip(client.nthreads(), views, strict=True):
        client.run(lambda v: os.environ.update(CUDA_VISIBLE_DEVICES=v), view, workers=[address])
    assert sorted(result["first_gpu"] for result in on_both(workers)) == first_gpus


def test_a_frozen_worker_neither_ends_the_search_nor_gets_its_champion(cluster, monkeypatch):
    monkeypatch.setattr(dask_workers, "SECONDS_TO_ANSWER", 5)
    started = replace(cluster[0], health=WorkerHealth())
    started.client.wait_for_workers(2, timeout=120)
    frozen = next(iter(started.client.run(os.getpid).values()))
    try:
        with started.workers((), 1) as births:
            trainers = [psutil.Process(result["pid"]) for result in on_both(births)]
            (sound,) = [one for one in trainers if one.parent().ppid() != frozen]
            os.kill(frozen, signal.SIGSTOP)
        wait_for(lambda: not sound.is_running() or sound.status() == "zombie")
        with started.workers((), 1) as champion:
            assert champion.idle == 1
            champion.start(0, Task(ACT, {}))
            assert "pid" in wait_for(champion.wait).result
    finally:
        os.kill(frozen, signal.SIGCONT)


def test_a_users_scheduler_without_delemera_is_refused(tmp_path):
    program = (
        "import sys; sys.modules['delemera'] = None;"
        "from distributed.cli.dask_scheduler import main; main()"
    )
    file, local = tmp_path / "scheduler.json", "127.0.0.1:0"
    options = [f"--host={local}", f"--dashboard-address={local}", f"--scheduler-file={file}"]
    with subprocess.Popen([sys.executable, "-c", program, "--no-dashboard", *options]) as scheduler:
        try:
            wait_for(file.exists)
            with (
                pytest.raises(DelemeraError, match="Install delemera for the scheduler"),
                attached_cluster(SearchSettings(scheduler=str(file))),
            ):
                pass
        finally:
            scheduler.kill()


def test_a_long_tmpdir_does_no_harm(tmp_path):
    (folder := tmp_path / ("t" * 90)).mkdir()
    program = (
        "from delemera.cluster.isolation import Resources, TaskProcesses, Task;"
        "print(TaskProcesses(Resources(), []).run(Task('tests.support.echo:echo', 'fine')))"
    )
    environment = os.environ | {"TMPDIR": str(folder)}
    said = subprocess.check_output([sys.executable, "-c", program], cwd=REPO, env=environment)
    assert said == b"fine\n"


def test_more_workers_connect_than_the_soft_limit_on_files_allows():
    command = [sys.executable, "-m", "benchmarks.many_workers", "--workers=16", "--soft-limit=40"]
    found = json.loads(subprocess.check_output(command, cwd=REPO))
    assert found["answered_over_tls"] == 16
    assert found["open_files"] > 40


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux drops such a connection")
def test_the_driver_keeps_a_scheduler_that_lags_for_minutes(cluster):
    connection = cluster[0].client.scheduler_comm.comm.stream.socket
    assert connection.getsockopt(socket.SOL_TCP, socket.TCP_USER_TIMEOUT) >= 600_000
