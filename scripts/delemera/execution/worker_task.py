"""The one function that dask runs on a worker."""

import os
import pickle
import time
from typing import Any

from distributed import WorkerPlugin, get_worker

from delemera.core.files import Record
from delemera.execution.hardware import count_cores, count_gpus, node_name
from delemera.execution.isolation import Runner
from delemera.execution.staging import staged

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


def _seat(worker: Any, job: Record) -> Record:
    """Where the job leaves ranks or threads open, the worker uses all that it can see."""
    ranks = job["ranks"] or count_gpus() or 1
    # Numbered workers share a machine and divide its GPUs. A launcher binds the others' GPUs.
    index = worker.name if isinstance(worker.name, int) else 0
    threads = job["threads"] or max(1, count_cores() // ranks)
    return {"ranks": ranks, "threads": threads, "first_gpu": index * ranks}


def run_on_worker(plugin: str, ticket: str, order: bytes) -> Record:
    """`order` is a pickle of the job, the function and the task, so that dask does not walk them.

    The job is the same for a whole search: `ranks`, `threads`, `preload` and `node_disk`. The
    outcome is also announced under the topic `plugin`, which saves the driver two round trips.
    """
    worker, started = get_worker(), time.time()
    job, function, task = pickle.loads(order)
    runners = worker.plugins[plugin]
    if runners.runner is None:
        runners.runner = Runner(_seat(worker, job), job["preload"])
    if job["node_disk"]:
        task = {**task, "store": staged(task["store"], job["node_disk"])}
    outcome = runners.runner.run(function, task, task.get("seconds"))
    name = worker.name if isinstance(worker.name, int) else os.getpid()
    outcome |= {"worker": f"{node_name()}/{name}", "started": started, "finished": time.time()}
    if len(pickled := pickle.dumps(outcome)) <= _MOST_ANNOUNCED_BYTES:
        worker.log_event(plugin, (worker.address, ticket, pickled))
    return outcome
