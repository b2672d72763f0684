"""Work shared among threads where numpy and GDAL allow it, and among processes for decoding."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from delemera.core.errors import DelemeraError

Item = TypeVar("Item")
Made = TypeVar("Made")


def map_in_threads(make: Callable[[Item], Made], items: Iterable[Item]) -> Iterator[Made]:
    """Map in two threads, in order. Unlike an executor's `map`, this holds only three results."""
    waiting: deque[Future[Made]] = deque()
    with ThreadPoolExecutor(2) as pool:
        for item in items:
            waiting.append(pool.submit(make, item))
            if len(waiting) > 2:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def usable_processes() -> int:
    """Count the processes to decode in: one for each of this job's cores, up to eight."""
    return min(len(os.sched_getaffinity(0)), 8) if hasattr(os, "sched_getaffinity") else 1


def _end_with_parent() -> None:
    """Make this worker end with its parent. It would otherwise outlive a job that is killed."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()


def map_in_processes(make: Callable[[Item], Made], items: Sequence[Item]) -> Iterator[Made]:
    """Map in processes, in order. They are forked, so that none pays for the imports again."""
    count = min(usable_processes(), len(items))
    context = multiprocessing.get_context("fork")
    try:
        with ProcessPoolExecutor(count, context, _end_with_parent) as pool:
            yield from pool.map(make, items)
    except BrokenProcessPool as error:
        raise DelemeraError(
            "One of the job's processes was killed, most likely for lack of memory. "
            "Run the same command again, and give the job more memory or fewer cores."
        ) from error
