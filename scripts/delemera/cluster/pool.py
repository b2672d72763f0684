"""Plain functions run over many arguments: on this machine's cores, or on a cluster's workers.

On this machine they share one process, in dask's threads. GDAL, numpy and torch release Python's
lock, and a process for each core would spend longer on its imports than a small job takes.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, Protocol, TypeVar
from warnings import catch_warnings

from threadpoolctl import ThreadpoolController

from delemera.cluster.hardware import count_cores
from delemera.cluster.tasks import Resources
from delemera.core.progress import progress_bar

A = TypeVar("A")
R = TypeVar("R")

_resources: ContextVar[Resources] = ContextVar("resources")


def task_resources() -> Resources:
    """What the running task may use. Tasks that are fewer than the cores get several each."""
    return _resources.get(Resources())


class Pool(Protocol):
    """`is_remote` if its calls run in other processes, which get their arguments as copies."""

    is_remote: ClassVar[bool]

    def map(
        self, function: Callable[[A], R], arguments: Sequence[A], name: str, alone: bool = False
    ) -> list[R]:
        """Call `function` on each argument, and raise the first error that any raises.

        `name` labels the progress. With `alone`, no two calls share a process at once.
        """


@dataclass(frozen=True)
class ThreadPool:
    """`resources.threads` of this process's threads."""

    resources: Resources
    is_remote: ClassVar[bool] = False

    @classmethod
    def of(cls, cores: int | None = None) -> "ThreadPool":
        return cls(Resources(threads=cores or count_cores()))

    def map(
        self, function: Callable[[A], R], arguments: Sequence[A], name: str, alone: bool = False
    ) -> list[R]:
        width = max(1, min(1 if alone else self.resources.threads, len(arguments)))
        context = copy_context()
        context.run(
            _resources.set, replace(self.resources, threads=self.resources.threads // width)
        )
        counting = threading.Lock()
        # numpy's own threads would spin on the cores that other calls need.
        with progress_bar(name, len(arguments)) as progress, _libraries().limit(limits=1):

            def call(number: int) -> R:
                result = context.copy().run(function, arguments[number])
                with counting:
                    progress.update()
                return result

            if width == 1:
                return list(map(call, range(len(arguments))))
            return _in_threads(call, len(arguments), width)


@cache
def _libraries() -> ThreadpoolController:
    import numpy  # noqa: F401 (only a library that is loaded can be found)

    return ThreadpoolController().select(user_api="blas")


def _in_threads(call: Callable[[int], R], count: int, width: int) -> list[R]:
    # Thousands of short jobs use one core, and need not import this.
    import dask.threaded

    graph = {("task", number): (call, number) for number in range(count)}
    # The readers' own filters of warnings are not safe among threads. After an error, the executor
    # waits for the calls that have begun, so that none writes once its folder is gone.
    with catch_warnings(action="ignore"), ThreadPoolExecutor(width) as threads:
        return list(dask.threaded.get(graph, list(graph), pool=threads))
