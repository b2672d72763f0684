"""Work shared among threads where numpy and GDAL allow it, and among processes for decoding."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from delemera.core.errors import DelemeraError

Item = TypeVar("Item")
Made = TypeVar("Made")
_THREADS = 2
_MOST_PROCESSES = 8


def _in_order(
    pool: Executor, make: Callable[[Item], Made], items: Iterable[Item], ahead: int
) -> Iterator[Made]:
    """Unlike an executor's `map`, this holds only a few results at once."""
    waiting: deque[Future[Made]] = deque()
    for item in items:
        waiting.append(pool.submit(make, item))
        if len(waiting) > ahead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def map_in_threads(make: Callable[[Item], Made], items: Iterable[Item]) -> Iterator[Made]:
    with ThreadPoolExecutor(_THREADS) as pool:
        yield from _in_order(pool, make, items, _THREADS)


def usable_processes() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    return min(cores, _MOST_PROCESSES)


def _end_with_parent() -> None:
    """A worker would otherwise outlive a job that is killed."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        if parent:
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()


def map_in_processes(make: Callable[[Item], Made], items: Sequence[Item]) -> Iterator[Made]:
    """Forked, so that no worker pays for the imports again."""
    count = min(usable_processes(), len(items))
    context = multiprocessing.get_context("fork")
    try:
        with ProcessPoolExecutor(count, context, _end_with_parent) as pool:
            yield from _in_order(pool, make, items, 2 * count)
    except BrokenProcessPool as error:
        raise DelemeraError(
            "One of the job's processes was killed, most likely for lack of memory. "
            "Run the same command again, and give the job more memory or fewer cores."
        ) from error
