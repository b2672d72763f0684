"""Training runs in child processes of a worker, so that no genome can harm the worker.

The children are forked from a server that has imported torch once. They serve birth after birth,
and are replaced after any failure.
"""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
import traceback
from importlib import import_module
from multiprocessing.connection import Connection, wait
from typing import Any

from delemera.core.errors import DelemeraError
from delemera.core.files import Record

# One of these may come from outside, so a genome is blamed only if it happens every time.
_OUTSIDE_SIGNALS = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP, -signal.SIGINT)
_ATTEMPTS = 3
# By default glibc returns each large tensor to the kernel, and a CPU step pays a quarter of its
# time to fault the pages back in. Idle OpenMP threads would spin on cores that others need.
_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "OMP_WAIT_POLICY": "PASSIVE",
}


def _exit_with_worker(folder: str) -> None:
    if worker := multiprocessing.parent_process():
        worker.join()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)


def _serve(pipe: Connection, seat: Record, folder: str) -> None:
    threading.Thread(target=_exit_with_worker, args=[folder], daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if seat["ranks"] > 1:
        # A worker's ranks share a machine, so nothing needs to listen beyond it.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    while True:
        try:
            function, task = pipe.recv()
        except (EOFError, ConnectionError):
            return
        try:
            module, name = function.split(":")
            outcome = getattr(import_module(module), name)(task, seat)
        except MemoryError as error:
            outcome = {"status": "out_of_memory", "error": repr(error)}
        except DelemeraError as error:
            outcome = {"status": "error", "error": str(error)}
        except Exception:
            outcome = {"status": "error", "error": traceback.format_exc()}
        pipe.send(outcome)


def _describe_exit(code: int | None) -> str:
    if code is None or code >= 0:
        return f"the training process exited with status {code}"
    hint = ", as the kernel does when memory runs out" if code == -signal.SIGKILL else ""
    return f"the training process was ended by {signal.Signals(-code).name}{hint}"


class Runner:
    """`seat` has `ranks`, `threads` and `first_gpu`. A function is named as "module:name"."""

    def __init__(self, seat: Record, preload: list[str]) -> None:
        self._seat = seat
        os.environ.update(_ENVIRONMENT)  # Over dask's own, far lower, trim threshold.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(preload)
        # dask makes its workers daemons, which may have no children. Ours end with their worker.
        multiprocessing.current_process().daemon = False
        self._children: dict[Connection, Any] = {}
        self._folder, self._is_closed = "", False

    def _start(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="delemera-ranks-")
        for rank in range(self._seat["ranks"]):
            ours, theirs = self._context.Pipe()
            seat = {**self._seat, "rank": rank, "meeting_file": f"{self._folder}/meeting"}
            child = self._context.Process(
                target=_serve, args=(theirs, seat, self._folder), daemon=True
            )
            child.start()
            theirs.close()
            self._children[ours] = child

    def _stop(self) -> None:
        children, self._children = self._children, {}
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

    def _receive(self, pipe: Connection) -> Record:
        try:
            outcome: Record = pipe.recv()
        except (EOFError, ConnectionError):
            child = self._children[pipe]
            child.join(5)
            # 255 stands for an exit whose status was lost with the fork server.
            is_outside = child.exitcode in (*_OUTSIDE_SIGNALS, 255)
            return {
                "status": "crashed",
                "error": _describe_exit(child.exitcode),
                "retry": is_outside,
            }
        return outcome

    def _attempt(self, function: str, task: Record, seconds: float | None) -> Record:
        try:
            if not self._children:
                self._start()
            for pipe in self._children:
                pipe.send((function, task))
        except (EOFError, ConnectionError) as error:
            return {"status": "lost", "error": f"no training process: {error!r}", "retry": True}
        deadline = None if seconds is None else time.monotonic() + seconds
        outcomes: dict[Connection, Record] = {}
        while pending := [pipe for pipe in self._children if pipe not in outcomes]:
            ready = wait(pending, None if deadline is None else max(0, deadline - time.monotonic()))
            if not ready:
                return {"status": "timeout", "error": f"no result after {seconds:.0f} s"}
            outcomes |= {pipe: self._receive(pipe) for pipe in pending if pipe in ready}
            if failed := [found for found in outcomes.values() if found["status"] != "ok"]:
                # When one rank dies, the others report only that their peer is gone.
                return min(failed, key=lambda found: found["status"] == "error")
        return outcomes[next(iter(self._children))]

    def run(self, function: str, task: Record, seconds: float | None) -> Record:
        """Rank 0's outcome, or the failure of any rank. A hang is cut off after `seconds`."""
        for _ in range(_ATTEMPTS):
            outcome = self._attempt(function, task, seconds)
            if outcome["status"] != "ok":
                self._stop()
            if not outcome.pop("retry", False) or self._is_closed:
                break
        return outcome
