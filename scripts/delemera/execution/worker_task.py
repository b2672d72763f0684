"""What dask runs on a worker."""

import os
import pickle
import socket
import time
from typing import Any

from distributed import WorkerPlugin, get_worker

from delemera.execution.hardware import (
    count_cores,
    count_gpus,
    has_gpu_driver,
    node_name,
    take_turn,
)
from delemera.execution.isolation import TaskProcesses
from delemera.execution.tasks import Failure, Finished, Resources, Task, WorkerPlan

# The scheduler keeps its latest events, so a larger outcome is left for the driver to fetch.
_MOST_ANNOUNCED_BYTES = 2**14
_CHECK_DEVICE = Task("delemera.execution.devices:check_device", None, seconds=600)
# Importing this counts the GPUs in torch 2.3. With ROCm or MIG that starts the driver, which a
# forked process then cannot use.
_TOUCHES_GPUS = "torch._dynamo"
LEFT = "left"


def safe_to_preload(modules: tuple[str, ...]) -> list[str]:
    return [name for name in modules if name != _TOUCHES_GPUS or not has_gpu_driver()]


class Tenant(WorkerPlugin):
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
    def of(cls, worker: Any, name: str) -> "Tenant":
        tenant: Tenant = worker.plugins.get(name) or worker.plugins.setdefault(name, cls(name))
        return tenant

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
        if self._runner is None:
            self._runner = TaskProcesses(self._resources(plan), safe_to_preload(plan.preload))
        if self._has_left:
            return Failure("lost", "its driver has left")
        if plan.preload and self.device is None:
            found = self._runner.run(_CHECK_DEVICE)
            if isinstance(found, Failure):
                return found
            self.device = str(found)
        return self._runner

    def teardown(self, worker: Any) -> None:
        self._has_left = True
        self._turn.close()
        if self._runner is not None:
            self._runner.close()


def leave_worker(topic: str, dask_worker: Any) -> None:
    """So that a shared cluster gets its GPUs back."""
    Tenant.of(dask_worker, topic).teardown(dask_worker)
    dask_worker.log_event(topic, (dask_worker.address, LEFT, None))


def run_on_worker(topic: str, ticket: str, order: bytes) -> Finished[object]:
    """`order` is a pickle of the plan, the key and the task, so that dask does not walk them.

    The outcome is also announced under `topic`, which saves the driver two round trips.
    """
    worker = get_worker()
    plan, key, task = pickle.loads(order)
    tenant = Tenant.of(worker, topic)
    runner, started = tenant.ready(plan), time.time()
    result = runner if isinstance(runner, Failure) else runner.run(task)
    name = f"{node_name()}/{worker.name if isinstance(worker.name, int) else os.getpid()}"
    finished = Finished(key, result, name, started, time.time(), tenant.device)
    if len(pickled := pickle.dumps(finished)) <= _MOST_ANNOUNCED_BYTES:
        worker.log_event(topic, (worker.address, ticket, pickled))
    return finished
