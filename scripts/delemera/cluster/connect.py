"""Three ways to get dask workers: here, across a batch allocation, or from the user's cluster."""

import logging
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster, Security
from distributed.utils import get_ip_interface

from delemera.cluster.dask_workers import SECONDS_TO_ANSWER, DaskWorkers, WorkerHealth
from delemera.cluster.hardware import (
    allow_connections,
    count_cores,
    count_gpus,
    gpus_are_shareable,
    has_gpu_driver,
)
from delemera.cluster.machines import SITES, Request, as_granted
from delemera.cluster.tasks import WorkerPlan
from delemera.config.cluster import ClusterSettings
from delemera.config.search import SearchSettings
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.locations import SCRIPTS

logger = logging.getLogger(__name__)

_PREFIX = ".credentials-"
_SMALL_CROP = 32
_MODEST_CROP = 64
_WORKERS_A_GPU = 4


def security_from(folder: Path) -> Security:
    """Load the TLS credentials that both ends of every connection must show."""
    certificate = str(folder / "certificate.pem")
    key = str(folder / "key.pem")
    roles = ("client", "scheduler", "worker")
    return Security(
        require_encryption=True,
        tls_ca_file=certificate,
        **{f"tls_{role}_cert": certificate for role in roles},
        **{f"tls_{role}_key": key for role in roles},
    )


@contextmanager
def fresh_credentials(parent: Path) -> Iterator[Path]:
    """Make a certificate and its key in a private folder. The caller holds `parent`'s lock."""
    for stale in parent.glob(f"{_PREFIX}*"):
        shutil.rmtree(stale, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).absolute()
    try:
        made = Security.temporary()
        for name, text in (("certificate", made.tls_ca_file), ("key", made.tls_client_key)):
            (folder / f"{name}.pem").touch(mode=0o600)
            (folder / f"{name}.pem").write_text(text)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


LOOPBACK = "127.0.0.1"
DASK_SETTINGS = {
    # A lost task is ours to count and resubmit, and each task belongs to one worker.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.work-stealing": False,
    # By default a local worker that takes 15 s to start again is given up for good.
    "distributed.deploy.lost-worker-timeout": "1 day",
    # The dashboard has no login, so it serves its plots and their files, and no proxy or API.
    "distributed.scheduler.http.routes": ["distributed.http.statics"],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


@dataclass(frozen=True)
class Cluster:
    """A connection to dask's scheduler, and how its workers are to run tasks."""

    client: Any
    plan: WorkerPlan
    dashboard: str | None
    health: WorkerHealth

    def workers(self, preload: tuple[str, ...], wait_minutes: float) -> closing[DaskWorkers]:
        """Open the workers for tasks. Each imports the `preload` modules once, for all of them."""
        plan = replace(self.plan, preload=preload)
        return closing(DaskWorkers(self.client, plan, 60 * wait_minutes, self.health))


@contextmanager
def _cluster_deaf_to_ctrl_c(**options: Any) -> Iterator[Any]:
    """The driver ends its workers. They would each print a traceback, and be started again."""
    resource_tracker.ensure_running()  # Or starting it would lift the mask.
    with ExitStack() as stack:
        # dask's thread inherits the mask, and so does every process that it starts.
        usual = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            cluster = stack.enter_context(LocalCluster(**options))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, usual)
        yield cluster


def _patient_client(cluster: Any, security: Any) -> Any:
    """dask drops a peer that reads nothing for 30 s, as a scheduler busy with a burst may not."""
    with dask.config.set({"distributed.comm.timeouts.tcp": "1 hour"}):
        return Client(cluster, security=security, set_as_default=False)


@contextmanager
def start_scheduler(
    credentials: Path, host: str, workers: int = 0, remote_workers: int = 0
) -> Iterator[tuple[Any, str]]:
    """Start a scheduler and `workers` here. Yield a client and the dashboard's address."""
    allow_connections(workers + remote_workers)
    # Workers must find the library even where it is not installed, as in a conda environment.
    paths = [str(SCRIPTS), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    security = security_from(credentials)
    with (
        dask.config.set(DASK_SETTINGS),
        _cluster_deaf_to_ctrl_c(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host=host,
            protocol="tls://",
            security=security,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            dashboard_address=f"{LOOPBACK}:0",
        ) as cluster,
        _patient_client(cluster, security) as client,
    ):
        port = cluster.scheduler.http_server.port
        dashboard = f"http://{LOOPBACK}:{port}/status on {socket.gethostname()}"
        logger.info("dask's dashboard: %s", dashboard)
        yield client, dashboard


def local_workers(settings: Settings, cores: int) -> tuple[int, WorkerPlan]:
    """Choose the number of workers on this machine, and how each trains.

    A small step is bound by Python, so a GPU takes it no faster than one core does.
    """
    search = settings.search
    ranks = search.ranks or 1
    crop = min(settings.training.crop, settings.chips.size)
    has_own_network = any(variant.own_network for variant in settings.variants)
    is_small = crop <= _SMALL_CROP and search.preset == "laptop" and not has_own_network
    asked = settings.cluster.gpus_per_node
    gpus = count_gpus() if asked or (asked is None and not is_small) else 0
    places = cores
    if gpus:
        is_shared = crop <= _MODEST_CROP and ranks == 1 and gpus_are_shareable()
        places = max(gpus, min(cores, _WORKERS_A_GPU * gpus)) if is_shared else gpus
    workers = search.workers or max(1, places // ranks)
    threads = max(1, cores // (workers * ranks)) if gpus else 1
    return workers, WorkerPlan(ranks, threads, uses_gpus=gpus > 0)


@contextmanager
def local_cluster(folder: Path, settings: Settings, cores: int | None) -> Iterator[Cluster]:
    """Start a scheduler and workers on this machine."""
    workers, plan = local_workers(settings, cores or count_cores())
    if has_gpu_driver() and not plan.uses_gpus and settings.cluster.gpus_per_node != 0:
        if count_gpus():
            logger.info(
                "Such small trainings use the CPU. `cluster.gpus_per_node: 1` uses the GPU."
            )
        else:
            logger.warning("This machine has a GPU's driver, and torch finds no GPU.")
    with (
        fresh_credentials(folder) as credentials,
        start_scheduler(credentials, LOOPBACK, workers) as (client, dashboard),
    ):
        logger.info("Local workers: %d.", workers)
        yield Cluster(client, plan, dashboard, WorkerHealth(workers, plan.uses_gpus))


@contextmanager
def attached_cluster(
    search: SearchSettings, uses_gpus: bool = True, option: str = "`search.scheduler`"
) -> Iterator[Cluster]:
    """Connect to the user's own cluster, with any TLS that their dask configuration gives."""
    where = search.scheduler or ""
    remedy = f"{option} must be a running scheduler's address, or its scheduler file."
    if "://" not in where and ":" not in Path(where).name and not Path(where).is_file():
        raise DelemeraError(f"{where}: no such file. {remedy}")
    try:
        target = {"scheduler_file": where} if Path(where).is_file() else {"address": where}
        client = Client(**target, timeout=20, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise DelemeraError(f"Cannot connect to {where} ({error}). {remedy}") from error
    with client:
        address = client.scheduler.address
        if client.run_on_scheduler(find_spec, "delemera") is None:
            raise DelemeraError(
                f"The scheduler at {address} cannot import delemera, and dask unpacks every task "
                "there. Install delemera for the scheduler as for the workers, and restart it."
            )
        if not address.startswith(("tls://", "tcp://127.", "tcp://localhost:", "inproc://")):
            logger.warning("%s has no TLS: anyone who can reach it can run code as you.", address)
        link = client.dashboard_link
        if link:
            logger.info("dask's dashboard: %s", link)
        plan = WorkerPlan(search.ranks or 1, uses_gpus=uses_gpus)
        yield Cluster(client, plan, link or None, WorkerHealth())


def _listening_address(chosen: str | None, usual: str | None) -> str:
    """An address of this node that the others can reach: on the fast network if there is one."""
    try:
        return str(get_ip_interface(chosen or usual or ""))
    except ValueError as error:
        if chosen:
            raise DelemeraError(f"`cluster.interface`: {error}") from error
    with suppress(OSError), socket.socket() as probe:
        probe.bind((socket.gethostname(), 0))
        return str(probe.getsockname()[0])
    logger.warning("This node's name has no address; other nodes need `cluster.interface`.")
    return LOOPBACK


@contextmanager
def allocation_cluster(
    folder: Path, search: SearchSettings, cluster: ClusterSettings, site_name: str
) -> Iterator[Cluster]:
    """Start a scheduler here, and launch workers across the batch job's nodes, without waiting."""
    site = SITES[site_name]
    request = Request.for_search(site, as_granted(cluster))
    is_alone = request.nodes == 1 and not site.has_launch_nodes
    host = LOOPBACK if is_alone else _listening_address(cluster.interface, site.interface)
    with (
        fresh_credentials(folder) as credentials,
        start_scheduler(credentials, host, remote_workers=request.workers) as (client, dashboard),
    ):
        disk = cluster.node_disk or site.node_disk
        node_folder = disk and f"{disk}/delemera-{credentials.name.removeprefix(_PREFIX)}"
        command = [
            *site.launcher(site, request),
            sys.executable,
            str(SCRIPTS / "start_worker.py"),
            client.scheduler.address,
            str(credentials),
            *filter(None, [node_folder]),
        ]
        logger.info("Starting workers: %s", shlex.join(command))
        # A set TMPDIR breaks jsrun, and Snakemake sets it.
        environment = {key: value for key, value in os.environ.items() if key != "TMPDIR"}
        try:
            launcher = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)
        except OSError as error:
            raise DelemeraError(f"Cannot start workers with {command[0]}: {error}") from error

        def why_no_workers() -> str | None:
            status = launcher.poll()
            return None if status is None else f"{command[0]} ended with status {status}"

        ranks = search.ranks or (1 if request.worker_per_gpu else None)
        plan = WorkerPlan(ranks, None, node_folder, uses_gpus=cluster.gpus_per_node != 0)
        health = WorkerHealth(request.workers, request.gpus_per_node > 0, why_no_workers)
        try:
            yield Cluster(client, plan, dashboard, health)
        finally:
            with suppress(OSError, subprocess.TimeoutExpired):
                client.retire_workers(
                    list(client.nthreads()), close_workers=True, callback_timeout=SECONDS_TO_ANSWER
                )
                launcher.wait(15)
            launcher.terminate()
            with suppress(subprocess.TimeoutExpired):
                launcher.wait(15)
            launcher.kill()


def connect(
    folder: Path, settings: Settings, site: str | None, cores: int | None
) -> AbstractContextManager[Cluster]:
    """Open the user's cluster if they name one, or else one in the batch job or on this machine."""
    if settings.search.scheduler:
        return attached_cluster(settings.search, uses_gpus=settings.cluster.gpus_per_node != 0)
    if site:
        return allocation_cluster(folder, settings.search, settings.cluster, site)
    return local_cluster(folder, settings, cores)
