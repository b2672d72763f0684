"""The preflight's tasks, which run in a worker's training processes."""

import os
import time
import traceback
from dataclasses import replace
from pathlib import Path

import psutil

from delemera.cluster.tasks import Failure, Resources
from delemera.search.preflight_record import WorkerTrial
from delemera.training.birth import data_source, evaluate
from delemera.training.tasks import Training, TrainingReport


def file_system_of(path: Path) -> str:
    path = path.resolve()
    mounts = [
        partition
        for partition in psutil.disk_partitions(all=True)
        if path.is_relative_to(partition.mountpoint)
    ]
    # Of two on one folder, the later is the one that shows.
    deepest = sorted(mounts, key=lambda mount: len(mount.mountpoint))[-1]
    return f"{deepest.fstype} ({deepest.mountpoint})"


def _try_worker(order: Training, resources: Resources) -> WorkerTrial:
    # Births leave their weights among the results, so each node must be able to write there.
    probe = Path(order.data.fitted).with_name(f".written-{os.uname().nodename}-{os.getpid()}")
    probe.touch()
    probe.unlink()
    # The first training pays for staging, compiling and caches, as a search does only once.
    evaluate(replace(order, budget=replace(order.budget, steps_per_epoch=3)), resources)
    start = time.monotonic()
    report = evaluate(order, resources)
    seconds = time.monotonic() - start
    if isinstance(report, Failure):
        return WorkerTrial(error=f"{report.status}: {report.error}")
    assert isinstance(report, TrainingReport), "only a training with checkpoints pauses"
    store = data_source(order.data, resources.node_disk).store
    return WorkerTrial(
        steps_per_second=report.steps / seconds,
        file_system=file_system_of(store),
        is_staged=store != Path(order.data.store),
    )


def try_worker(order: Training, resources: Resources) -> WorkerTrial:
    """A failure is returned as a result, or another worker would be given the task and hide it."""
    try:
        return _try_worker(order, resources)
    except Exception as error:
        return WorkerTrial(error="".join(traceback.format_exception_only(error)).strip())
