"""The one function that dask runs on a worker."""

import os
import time
from typing import Any

from distributed import WorkerPlugin, get_worker

from delemera.cluster.hardware import count_cores, count_gpus, node_name
from delemera.cluster.isolation import Runner
from delemera.cluster.staging import staged
from delemera.files import Record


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


def run_on_worker(plugin: str, job: Record, function: str, task: Record) -> Record:
    """`job` is the same for a whole search: `ranks`, `threads`, `preload` and `node_disk`."""
    worker, started = get_worker(), time.time()
    runners = worker.plugins[plugin]
    if runners.runner is None:
        runners.runner = Runner(_seat(worker, job), job["preload"])
    if job["node_disk"]:
        task = {**task, "store": staged(task["store"], job["node_disk"])}
    outcome = runners.runner.run(function, task, task.get("seconds"))
    name = worker.name if isinstance(worker.name, int) else os.getpid()
    return outcome | {
        "worker": f"{node_name()}/{name}",
        "started": started,
        "finished": time.time(),
    }
