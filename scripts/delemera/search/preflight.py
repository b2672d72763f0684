"""Start a search's workers, train briefly on each, and work out what the wall time will hold."""

import logging
import math
import statistics
import time
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from delemera.cluster.connect import Cluster, connect
from delemera.cluster.dask_workers import WorkerHealth
from delemera.cluster.runner import Runner, Ticket
from delemera.cluster.tasks import Failure, Finished, Task
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.core.layout import Layout
from delemera.core.records import save
from delemera.evolution.journal import Journal
from delemera.network.genes import Genome
from delemera.search.births import make_strategy
from delemera.search.clock import Clock
from delemera.search.fingerprint import Method
from delemera.search.folder import locked
from delemera.search.preflight_record import BirthTimes, Preflight, WorkerTrial, describe_preflight
from delemera.training.tasks import EVALUATE, PRELOAD, DataFiles, Training, TrainingReport

logger = logging.getLogger(__name__)
_TRY_WORKER = "delemera.search.preflight_tasks:try_worker"
_LONGEST_SECONDS = 12 * 60
_SHARE_OF_THE_JOB = 0.85
_FEWEST_GENOMES = 8


def births_that_fit(settings: Settings, workers: int, birth_seconds: float, start: float) -> int:
    """Count the whole births that fit after `start` seconds, leaving time for the champion."""
    clock = Clock(settings.search, deadline=60 * settings.cluster.walltime, now=lambda: 0)
    clock.reserve_for(birth_seconds)
    end = min(clock.champion_start, clock.last_birth + birth_seconds)
    return workers * max(0, math.floor((end - start) / birth_seconds))


def _run_all(
    runner: Runner, tasks: list[Task], end: float
) -> tuple[list[Finished[Any]], list[float]]:
    """Those that finish by `end`, and how long each of the others had been running."""
    tickets: list[Ticket[Any]] = [runner.submit(task) for task in tasks]
    while time.time() < end and not all(ticket.finished for ticket in tickets):
        runner.wait()
    cut_short = [ticket.started for ticket in tickets if ticket.started and not ticket.finished]
    finished = [ticket.finished for ticket in tickets if ticket.finished]
    return finished, [time.time() - start for start in cut_short]


def _genomes(method: Method, count: int, folder: Path) -> list[Genome]:
    """Such as the search begins with."""
    journal = Journal(folder / "unused.jsonl")
    strategy, births = make_strategy(replace(method, pool=None), count, journal)
    return [strategy.propose(number, Random(number)).genome for number in range(births)]


def _smallest_genome(method: Method, folder: Path) -> Genome:
    lowest = method.genes and {gene: [spec[0]] * len(spec) for gene, spec in method.genes.items()}
    return _genomes(replace(method, genes=lowest), 1, folder)[0]


def _try_every_worker(
    runner: Runner, health: WorkerHealth, training: Training, end: float
) -> list[WorkerTrial]:
    tried, _ = _run_all(runner, [Task(_TRY_WORKER, training)] * runner.idle, end)
    # By name, since a task that a broken worker passes on is a second one for a sound worker.
    trials = {}
    for done in tried:
        result = done.result
        trial = WorkerTrial(error=result.error) if isinstance(result, Failure) else result
        trials[done.worker] = replace(trial, worker=done.worker, device=done.device)
    trials |= {name: WorkerTrial(name, error=error) for name, error in health.unusable.values()}
    return [trials[name] for name in sorted(trials)]


def _time_births(runner: Runner, trainings: list[Training], epochs: int, end: float) -> BirthTimes:
    """Each training is the first of a birth's `epochs`."""
    done, unfinished = _run_all(runner, [Task(EVALUATE, training) for training in trainings], end)
    trained = [trial for trial in done if isinstance(trial.result, TrainingReport)]
    seconds = [trial.finished - trial.started for trial in trained] + unfinished
    failures = [trial.result for trial in done if isinstance(trial.result, Failure)]
    return BirthTimes(
        timed=len(seconds),
        cut_short=len(unfinished),
        mean_seconds=epochs * statistics.mean(seconds) if seconds else None,
        failures=[f"`{failure.status}`: {failure.error.strip()[-300:]}" for failure in failures],
    )


def _examine(
    settings: Settings, cluster: Cluster, folder: Path, began: float, seconds: float
) -> Preflight:
    layout = Layout(Path(settings.results).absolute())
    variant = settings.variants[0].name
    data = DataFiles(str(layout.chips()), str(layout.normalization(variant)))
    method = Method.of(settings, variant)
    budget = settings.training
    gflops = budget.max_gflops and budget.max_gflops / budget.epochs
    epoch = replace(budget, epochs=1, max_gflops=gflops)
    brief = replace(epoch, steps_per_epoch=30, max_gflops=None, validation_chips=4)
    with cluster.workers(PRELOAD, settings.search.worker_wait) as workers:
        while workers.idle < max(1, cluster.health.expected) and time.time() < began + seconds / 3:
            workers.wait()
        expected = cluster.health.expected or workers.idle
        start_seconds = time.time() - began
        runner = Runner(lambda: workers)
        smallest = Training(data, _smallest_genome(method, folder), brief, seed=0)
        trials = _try_every_worker(runner, cluster.health, smallest, began + 2 * seconds / 3)
        times = BirthTimes()
        fit = None
        sound = sum(trial.error is None for trial in trials)
        if sound:
            genomes = _genomes(method, max(sound, _FEWEST_GENOMES), folder)
            trainings = [Training(data, genome, epoch, seed) for seed, genome in enumerate(genomes)]
            times = _time_births(runner, trainings, budget.epochs, began + seconds)
    if times.mean_seconds:
        fit = births_that_fit(settings, sound, times.mean_seconds, start_seconds)
    walltime = settings.cluster.walltime
    asked = settings.search.births
    return Preflight(variant, expected, trials, start_seconds, times, walltime, fit, asked)


def run_preflight(
    settings: Settings, site: str | None, cores: int | None, deadline: float | None
) -> Preflight:
    """Try the search's workers and time some births. Save the findings, and raise on a fault."""
    path = Layout(Path(settings.results)).preflight()
    began = time.time()
    seconds = min(_LONGEST_SECONDS, _SHARE_OF_THE_JOB * ((deadline or math.inf) - began))
    with locked(folder := path.parent):
        path.unlink(missing_ok=True)
        with connect(folder, settings, site, cores) as cluster:
            preflight = _examine(settings, cluster, folder, began, seconds)
        save(path, preflight)
    if preflight.faults:
        raise DelemeraError(describe_preflight(preflight))
    logger.info("%s", describe_preflight(preflight))
    return preflight
