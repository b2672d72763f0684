"""Plain functions run over many arguments: on this machine's cores, or on a cluster's workers.

On this machine they share one process, in threads. GDAL, numpy and torch release Python's lock,
and a process for each core would spend longer on its imports than a small job takes.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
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
    """Give what the running call may use. With fewer calls than cores, each gets several."""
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
    """A pool of `resources.threads` threads of this process."""

    resources: Resources
    is_remote: ClassVar[bool] = False

    @classmethod
    def of(cls, cores: int | None = None) -> "ThreadPool":
        """Make a pool of so many threads, or of one for each core."""
        return cls(Resources(threads=cores or count_cores()))

    def map(
        self, function: Callable[[A], R], arguments: Sequence[A], name: str, alone: bool = False
    ) -> list[R]:
        """Call `function` on each argument, dividing the threads among the calls."""
        width = max(1, min(1 if alone else self.resources.threads, len(arguments)))
        context = copy_context()
        share = replace(self.resources, threads=self.resources.threads // width)
        context.run(_resources.set, share)
        counting = threading.Lock()
        # numpy's own threads would spin on the cores that other calls need.
        with progress_bar(name, len(arguments)) as progress, _libraries().limit(limits=1):

            def call(argument: A) -> R:
                result = context.copy().run(function, argument)
                with counting:
                    progress.update()
                return result

            if width == 1:
                return list(map(call, arguments))
            # The readers' own filters of warnings are not safe among threads. After an error, the
            # executor waits for the calls that have begun, so none writes once its folder is gone.
            with catch_warnings(action="ignore"), ThreadPoolExecutor(width) as threads:
                calls = [threads.submit(call, argument) for argument in arguments]
                try:
                    wait(calls, return_when=FIRST_EXCEPTION)
                finally:
                    threads.shutdown(cancel_futures=True)
            return [each.result() for each in calls]


@cache
def _libraries() -> ThreadpoolController:
    import numpy  # noqa: F401 (only a library that is loaded can be found)

    return ThreadpoolController().select(user_api="blas")
