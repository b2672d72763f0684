"""Workers that run a search's tasks in this process, one after another."""

import time
from collections import deque
from importlib import import_module
from typing import Any

from delemera.cluster.tasks import Finished, Resources, Task


class InlineWorkers:
    """The search takes them for `count` workers."""

    def __init__(self, count: int = 1) -> None:
        self._count = count
        self._waiting: deque[tuple[int, Task]] = deque()

    @property
    def idle(self) -> int:
        return max(0, self._count - len(self._waiting))

    def start(self, key: int, task: Task) -> None:
        self._waiting.append((key, task))

    def run(self, task: Task) -> object:
        module, name = task.function.split(":")
        return getattr(import_module(module), name)(task.argument, Resources())

    def wait(self) -> Finished[Any]:
        (key, task), started = self._waiting.popleft(), time.time()
        return Finished(key, self.run(task), "inline", started, time.time())
