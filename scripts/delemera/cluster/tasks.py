"""What goes to a worker, and what comes back."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

FailureStatus = Literal["diverged", "out_of_memory", "timeout", "error", "crashed", "lost", "unfit"]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Task:
    """`function` is "module:name", so that the driver need not import it.

    It is called with `argument` and the process's `Resources`, and returns a result or a `Failure`.
    It counts as hung after `seconds`.
    """

    function: str
    argument: object
    seconds: float | None = None


@dataclass(frozen=True)
class Resources:
    """What one of a worker's processes may use. Its `ranks` processes all run the same task."""

    rank: int = 0
    ranks: int = 1
    threads: int = 1
    first_gpu: int = 0
    uses_gpus: bool = True
    meeting_file: str = ""
    node_disk: str | None = None
    batch_parts: int = 1


@dataclass(frozen=True)
class Failure:
    status: FailureStatus
    error: str


@dataclass(frozen=True)
class BatchTooLarge(Failure):
    """The task is tried again, with twice the `batch_parts`."""


@dataclass(frozen=True)
class UnusableGpus(Failure):
    """The worker's fault, not the task's. `is_everywhere` if the others must share it."""

    is_everywhere: bool = False


@dataclass(frozen=True)
class Finished(Generic[Result]):
    """`key` is what the task was started with. Times are in seconds since the epoch."""

    key: int
    result: Result | Failure
    worker: str
    started: float
    finished: float
    device: str | None = None


@dataclass(frozen=True)
class WorkerPlan:
    """How each worker of a cluster runs its tasks. None means all that the worker can see.

    Workers that `preload` nothing run no torch, so their devices are not checked.
    """

    ranks: int | None = 1
    threads: int | None = 1
    node_disk: str | None = None
    preload: tuple[str, ...] = ()
    uses_gpus: bool = True


@dataclass(frozen=True)
class Progress:
    """How far a saved training is, and the seconds that it took to get there."""

    step: int
    steps: int
    seconds: float
