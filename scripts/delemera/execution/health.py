"""Which workers are fit for tasks, and on which devices."""

import logging
from collections import Counter
from collections.abc import Collection

from delemera.core.errors import DelemeraError
from delemera.execution.tasks import UnusableGpus

logger = logging.getLogger(__name__)
_FAILURES_TO_BENCH = 3


class WorkerHealth:
    """Lasts as long as its cluster. Workers are known by their addresses.

    `expected` is how many were started, or 0 if somebody else started them. `has_gpus` says that
    their machines have some. `unusable` holds each such worker's name and fault.
    """

    def __init__(self, expected: int = 0, has_gpus: bool = False) -> None:
        self.expected, self._has_gpus = expected, has_gpus
        self.unusable: dict[str, tuple[str, str]] = {}
        self._failures_in_a_row = Counter[str]()
        self._silent: set[str] = set()
        self._named: set[str] = set()

    def fit(self, present: Collection[str]) -> list[str]:
        """A benched or silent one is used only if there is no other, and an unusable one never."""
        usable = [address for address in present if address not in self.unusable]
        usable = [address for address in usable if address not in self._silent] or usable
        return [at for at in usable if self._failures_in_a_row[at] < _FAILURES_TO_BENCH] or usable

    def forgive_failures(self) -> None:
        """For a new kind of task: the last kind may have been to blame."""
        self._failures_in_a_row.clear()

    def note_device(self, address: str, worker: str, device: str | None) -> None:
        if device is None or address in self._named:
            return
        self._named.add(address)
        if device == "cpu" and self._has_gpus:
            logger.warning("Worker %s trains on its CPU: torch finds no GPU there.", worker)
        else:
            logger.info("Worker %s trains on: %s.", worker, device)

    def note_success(self, address: str) -> None:
        del self._failures_in_a_row[address]

    def note_failure(self, address: str, error: str) -> bool:
        """Whether this benches it. A sick node fails at once, and would use up every birth."""
        self._failures_in_a_row[address] += 1
        if is_benched := self._failures_in_a_row[address] == _FAILURES_TO_BENCH:
            logger.warning("Worker %s keeps failing: %s", address, error[-300:])
        return is_benched

    def note_silence(self, address: str) -> None:
        logger.warning("Worker %s does not answer, and gets no more tasks.", address)
        self._silent.add(address)

    def note_unusable(self, address: str, worker: str, fault: UnusableGpus, present: int) -> None:
        """One bad GPU among hundreds must not end a job. Half of them do."""
        self.unusable[address] = worker, fault.error
        if fault.is_everywhere or 2 * len(self.unusable) >= max(self.expected, present):
            raise DelemeraError(
                f"Worker {worker}: {fault.error}\nTo train on CPUs instead, set "
                "`cluster.gpus_per_node: 0`."
            )
        logger.warning("Worker %s gets no tasks: %s", worker, fault.error)
