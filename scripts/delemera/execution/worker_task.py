"""The one function that dask runs on a worker."""

import os
import pickle
import time
from typing import Any

from distributed import WorkerPlugin, get_worker

from delemera.execution.hardware import count_cores, count_gpus, node_name
from delemera.execution.isolation import Runner
from delemera.execution.tasks import Finished, Resources, WorkerPlan

# The scheduler keeps its latest events, so a larger outcome is left for the driver to fetch.
_MOST_ANNOUNCED_BYTES = 2**14


class Runners(WorkerPlugin):
    """Ends a search's training processes when it leaves, so a shared cluster gets its GPUs back."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.runner: Runner | None = None

    def teardown(self, worker: Any) -> None:
        if self.runner is not None:
            self.runner.close()


def _resources(worker: Any, plan: WorkerPlan) -> Resources:
    ranks = plan.ranks or count_gpus() or 1
    # Numbered workers share a machine and divide its GPUs. A launcher binds the others' GPUs.
    index = worker.name if isinstance(worker.name, int) else 0
    threads = plan.threads or max(1, count_cores() // ranks)
    return Resources(
        ranks=ranks, threads=threads, first_gpu=index * ranks, node_disk=plan.node_disk
    )


def run_on_worker(plugin: str, ticket: str, order: bytes) -> Finished[object]:
    """`order` is a pickle of the plan, the key and the task, so that dask does not walk them.

    The outcome is also announced under the topic `plugin`, which saves the driver two round trips.
    """
    worker, started = get_worker(), time.time()
    plan, key, task = pickle.loads(order)
    runners = worker.plugins[plugin]
    if runners.runner is None:
        runners.runner = Runner(_resources(worker, plan), list(plan.preload))
    result = runners.runner.run(task)
    name = worker.name if isinstance(worker.name, int) else os.getpid()
    finished = Finished(key, result, f"{node_name()}/{name}", started, time.time())
    if len(pickled := pickle.dumps(finished)) <= _MOST_ANNOUNCED_BYTES:
        worker.log_event(plugin, (worker.address, ticket, pickled))
    return finished
