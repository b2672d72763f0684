"""What dask runs on a worker: each task in child processes, so that no genome can harm it.

The children are forked from a server that has imported torch once. They serve birth after birth,
and are replaced after any failure.
"""

import multiprocessing
import multiprocessing.util
import os
import pickle
import shutil
import signal
import socket
import tempfile
import threading
import time
import traceback
from dataclasses import dataclass, replace
from importlib import import_module
from multiprocessing.connection import Connection, wait
from typing import Any

from distributed import WorkerPlugin, get_worker

from delemera.cluster.hardware import count_cores, count_gpus, has_gpu_driver, take_turn
from delemera.cluster.tasks import BatchTooLarge, Failure, Finished, Resources, Task, WorkerPlan
from delemera.core.errors import DelemeraError

# One of these may come from outside, so a genome is blamed only if it happens every time.
_OUTSIDE_SIGNALS = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP, -signal.SIGINT)
_ATTEMPTS = 3
# A socket's path has at most 103 bytes on some systems, and multiprocessing adds 32 of them.
_LONGEST_TMPDIR = 70
# By default glibc returns each large tensor to the kernel, and a CPU step pays a quarter of its
# time to fault the pages back in. Idle OpenMP threads would spin on cores that others need.
_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "OMP_WAIT_POLICY": "PASSIVE",
}


@dataclass(frozen=True)
class _PassingFailure(Failure):
    """A failure that may not be the task's own, so it is tried again."""


def _exit_with_worker(folder: str) -> None:
    worker = multiprocessing.parent_process()
    if worker:
        worker.join()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)


def _serve(pipe: Connection, resources: Resources, folder: str) -> None:
    threading.Thread(target=_exit_with_worker, args=[folder], daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if not resources.uses_gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if resources.ranks > 1:
        # A worker's ranks share a machine, so nothing needs to listen beyond it.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    while True:
        try:
            task, parts = pipe.recv()
        except (EOFError, ConnectionError):
            return
        try:
            module, name = task.function.split(":")
            function = getattr(import_module(module), name)
            result = function(task.argument, replace(resources, batch_parts=parts))
        except MemoryError as error:
            result = Failure("out_of_memory", repr(error))
        except DelemeraError as error:
            result = Failure("error", str(error))
        except Exception:
            result = Failure("error", traceback.format_exc())
        pipe.send(result)


def _describe_exit(code: int | None) -> str:
    if code is None or code >= 0:
        return f"the training process exited with status {code}"
    hint = ", as the kernel does when memory runs out" if code == -signal.SIGKILL else ""
    return f"the training process was ended by {signal.Signals(-code).name}{hint}"


def _keep_socket_path_short() -> None:
    """multiprocessing chooses the folder of the fork server's socket once, under TMPDIR."""
    usual = tempfile.gettempdir()
    if len(os.fsencode(usual)) > _LONGEST_TMPDIR:
        tempfile.tempdir = "/tmp"
        try:
            multiprocessing.util.get_temp_dir()
        finally:
            tempfile.tempdir = usual


class TaskProcesses:
    """A worker's child processes, one for each rank. They start with the first task."""

    def __init__(self, resources: Resources, preload: list[str]) -> None:
        self._resources = resources
        os.environ.update(_ENVIRONMENT)  # Over dask's own, far lower, trim threshold.
        _keep_socket_path_short()
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(preload)
        # dask makes its workers daemons, which may have no children. Ours end with their worker.
        multiprocessing.current_process().daemon = False
        self._children: dict[Connection, Any] = {}
        self._folder = ""
        self._is_closed = False

    def _start(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="delemera-ranks-")
        for rank in range(self._resources.ranks):
            ours, theirs = self._context.Pipe()
            own = replace(self._resources, rank=rank, meeting_file=f"{self._folder}/meeting")
            child = self._context.Process(
                target=_serve, args=(theirs, own, self._folder), daemon=True
            )
            child.start()
            theirs.close()
            self._children[ours] = child

    def _stop(self) -> None:
        children = self._children
        self._children = {}
        for pipe, child in children.items():
            child.kill()
            child.join()
            pipe.close()
        if children:
            shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        """End the children, from any thread. A call to `run` in progress returns a failure."""
        self._is_closed = True
        for child in list(self._children.values()):
            child.kill()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _receive(self, pipe: Connection) -> object:
        try:
            return pipe.recv()
        except (EOFError, ConnectionError):
            child = self._children[pipe]
            child.join(5)
            # 255 stands for an exit whose status was lost with the fork server.
            kind = _PassingFailure if child.exitcode in (*_OUTSIDE_SIGNALS, 255) else Failure
            return kind("crashed", _describe_exit(child.exitcode))

    def _attempt(self, task: Task, parts: int) -> object:
        if self._is_closed:
            return Failure("lost", "its driver has left")
        try:
            if not self._children:
                self._start()
            for pipe in self._children:
                pipe.send((task, parts))
        except (EOFError, ConnectionError) as error:
            return _PassingFailure("lost", f"no training process: {error!r}")
        deadline = None if task.seconds is None else time.monotonic() + task.seconds
        results: dict[Connection, object] = {}
        while pending := [pipe for pipe in self._children if pipe not in results]:
            ready = wait(pending, None if deadline is None else max(0, deadline - time.monotonic()))
            if not ready:
                return Failure("timeout", f"no result after {task.seconds:.0f} s")
            results |= {pipe: self._receive(pipe) for pipe in pending if pipe in ready}
            failed = [result for result in results.values() if isinstance(result, Failure)]
            if failed:
                # When one rank dies, the others report only that their peer is gone.
                return min(failed, key=lambda result: result.status == "error")
        return results[next(iter(self._children))]

    def run(self, task: Task) -> object:
        """Run a task on every rank. Return rank 0's result, or the failure of any rank."""
        parts = 1
        attempts = 1
        while isinstance(result := self._attempt(task, parts), Failure):
            self._stop()
            if isinstance(result, BatchTooLarge):
                parts *= 2
            elif not isinstance(result, _PassingFailure):
                break
            elif attempts < _ATTEMPTS and not self._is_closed:
                attempts += 1
            else:
                return Failure(result.status, result.error)
        return result


# The scheduler keeps its latest events, so a larger outcome is left for the driver to fetch.
_MOST_ANNOUNCED_BYTES = 2**14
_CHECK_DEVICE = Task("delemera.cluster.devices:check_device", None, seconds=600)
# Importing this counts the GPUs in torch 2.3. With ROCm or MIG that starts the driver, which a
# forked process then cannot use.
_TOUCHES_GPUS = "torch._dynamo"
LEFT = "left"


def safe_to_preload(modules: tuple[str, ...]) -> list[str]:
    """Leave out any module whose import would spoil the GPUs for forked processes."""
    return [name for name in modules if name != _TOUCHES_GPUS or not has_gpu_driver()]


class DriverProcesses(WorkerPlugin):
    """One driver's training processes on one worker. They end when either leaves.

    It is put in place by the first task, since dask's own registration waits for every worker.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.device: str | None = None
        self._runner: TaskProcesses | None = None
        self._turn = socket.socket(socket.AF_UNIX)
        self._has_left = False

    @classmethod
    def of(cls, worker: Any, name: str) -> "DriverProcesses":
        """Find the worker's processes for the driver `name`, or register new ones."""
        return worker.plugins.get(name) or worker.plugins.setdefault(name, cls(name))

    def _resources(self, plan: WorkerPlan) -> Resources:
        ranks = plan.ranks or (count_gpus() if plan.uses_gpus else 0) or 1
        return Resources(
            ranks=ranks,
            threads=plan.threads or max(1, count_cores() // ranks),
            first_gpu=ranks * take_turn(self.name, self._turn),
            uses_gpus=plan.uses_gpus,
            node_disk=plan.node_disk,
        )

    def ready(self, plan: WorkerPlan) -> TaskProcesses | Failure:
        """Give the processes once their device is checked, or say why they cannot work."""
        if self._runner is None:
            self._runner = TaskProcesses(self._resources(plan), safe_to_preload(plan.preload))
        if self._has_left:
            return Failure("lost", "its driver has left")
        if plan.preload and self.device is None:
            answer = self._runner.run(_CHECK_DEVICE)
            if isinstance(answer, Failure):
                return answer
            self.device = str(answer)
        return self._runner

    def teardown(self, worker: Any) -> None:
        """End the processes, and give up their GPUs."""
        self._has_left = True
        self._turn.close()
        if self._runner is not None:
            self._runner.close()


def leave_worker(topic: str, dask_worker: Any) -> None:
    """End a driver's processes on this worker, so that a shared cluster gets its GPUs back."""
    DriverProcesses.of(dask_worker, topic).teardown(dask_worker)
    dask_worker.log_event(topic, (dask_worker.address, LEFT, None))


def run_on_worker(topic: str, ticket: str, order: bytes) -> Finished[object]:
    """Run a task, and also announce its outcome under `topic`, which saves two round trips.

    `order` is a pickle of the plan, the key and the task, so that dask does not walk them.
    """
    worker = get_worker()
    plan, key, task = pickle.loads(order)
    processes = DriverProcesses.of(worker, topic)
    runner = processes.ready(plan)
    started = time.time()
    result = runner if isinstance(runner, Failure) else runner.run(task)
    node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    name = f"{node}/{worker.name if isinstance(worker.name, int) else os.getpid()}"
    finished = Finished(key, result, name, started, time.time(), processes.device)
    pickled = pickle.dumps(finished)
    if len(pickled) <= _MOST_ANNOUNCED_BYTES:
        worker.log_event(topic, (worker.address, ticket, pickled))
    return finished
