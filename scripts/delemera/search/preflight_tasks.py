"""The preflight's tasks, which run in a worker's training processes."""

import math
import os
import shutil
import time
import traceback
from dataclasses import replace
from pathlib import Path

import psutil

from delemera.cluster.tasks import Failure, Progress, Resources
from delemera.search.births import saved_progress
from delemera.search.preflight_record import WorkerTrial
from delemera.training.birth import data_source, evaluate, variant_data
from delemera.training.champion import save_champion, score_champion
from delemera.training.tasks import (
    ChampionSaving,
    ChampionScoring,
    Checkpoints,
    SavedNetwork,
    Training,
)

_CHAMPION_CHIPS = 8


def file_system_of(path: Path) -> str:
    """Name the type and the mount point of the file system that holds a path."""
    path = path.resolve()
    mounts = [
        partition
        for partition in psutil.disk_partitions(all=True)
        if path.is_relative_to(partition.mountpoint)
    ]
    # Of two on one folder, the later is the one that shows.
    deepest = sorted(mounts, key=lambda mount: len(mount.mountpoint))[-1]
    return f"{deepest.fstype} ({deepest.mountpoint})"


def _timed(order: Training, resources: Resources) -> float | Failure:
    """Steps a second."""
    start = time.monotonic()
    report = evaluate(order, resources)
    seconds = time.monotonic() - start
    return report if isinstance(report, Failure) else order.budget.steps_per_epoch / seconds


def _pause_and_resume(order: Training, resources: Resources, folder: Path) -> Failure | None:
    path = str(folder / "paused")
    paused = evaluate(replace(order, checkpoints=Checkpoints(path, pause_at=0)), resources)
    if isinstance(paused, Failure):
        return paused
    if not isinstance(paused, Progress) or saved_progress(Path(path)) is None:
        return Failure("error", f"a training could not be paused in {folder}")
    resumed = evaluate(
        replace(order, checkpoints=Checkpoints(path), leave=str(folder / "weights")), resources
    )
    return resumed if isinstance(resumed, Failure) else None


def _try_as_champion(order: Training, resources: Resources, folder: Path) -> None:
    """As a champion is calibrated, saved and scored, on a few chips."""
    network = SavedNetwork(order.genome, str(folder / "weights"))
    store = variant_data(order.data, resources.node_disk).store
    store.most_sampled = _CHAMPION_CHIPS
    save_champion(ChampionSaving(order.data, network, str(folder / "model")), resources)
    store.most_sampled = None
    parts = math.ceil(len(store.indices("test")) / _CHAMPION_CHIPS)
    score_champion(ChampionScoring(order.data, network, 0, parts), resources)


def _try_worker(order: Training, resources: Resources) -> WorkerTrial | Failure:
    # Births leave their weights among the results, so each node must be able to write there.
    folder = Path(order.data.fitted).with_name(f".tried-{os.uname().nodename}-{os.getppid()}")
    folder.mkdir(exist_ok=True)
    try:
        # The first training pays for staging, compiling and caches, as a search does only once.
        speed = _pause_and_resume(order, resources, folder) or _timed(order, resources)
        if isinstance(speed, Failure):
            return speed
        _try_as_champion(order, resources, folder)
    finally:
        if resources.rank == 0:
            shutil.rmtree(folder, ignore_errors=True)
    store = data_source(order.data, resources.node_disk).store
    return WorkerTrial(
        steps_per_second=speed,
        file_system=file_system_of(store),
        is_staged=store != Path(order.data.store),
    )


def try_worker(order: Training, resources: Resources) -> WorkerTrial | Failure:
    """Pause, resume, time, save and score a small training on this worker.

    Any failure is `unfit`, since an `error` would go to another worker and be hidden.
    """
    try:
        trial = _try_worker(order, resources)
    except Exception as error:
        return Failure("unfit", "".join(traceback.format_exception_only(error)).strip())
    if isinstance(trial, Failure):
        return replace(trial, status="unfit", error=f"{trial.status}: {trial.error}")
    return trial
