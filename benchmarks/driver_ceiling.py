"""The most births a second that the driver and its scheduler can start, collect and journal.

python -m benchmarks.driver_ceiling [--workers 16] [--births 1000] [--rounds 5]

Evaluations take no time. The workers share this machine's cores with the driver, so the rate by the
clock is a lower bound. With a core of its own, the driver's CPU time for a birth sets the ceiling.
"""

import argparse
import json
import statistics
import time
from dataclasses import asdict, dataclass
from typing import Any

_BEATS_A_WORKER = 50


@dataclass(frozen=True)
class Ceiling:
    cpu_seconds_per_birth: float
    cpu_seconds_per_heartbeat: float
    births_per_second_by_the_clock: list[float]
    births_per_cpu_second: list[float]


async def _beat(dask_worker: Any) -> None:
    for _ in range(_BEATS_A_WORKER):
        await dask_worker.heartbeat()


def measure(workers: int = 16, births: int = 1000, rounds: int = 5) -> Ceiling:
    # Imported here, because each worker's training process imports this module too.
    from benchmarks.sleeping_search import cluster_of, search, warm_workers

    rates = []
    cpu = []
    with cluster_of(workers) as cluster, warm_workers(cluster) as warm:
        for _ in range(rounds):
            used = time.process_time()
            began, _ = search(warm, lambda _: 0, births, pool=92)
            rates.append(births / (time.time() - began))
            cpu.append((time.process_time() - used) / births)
        used = time.process_time()
        cluster.client.run(_beat)
        heartbeat = (time.process_time() - used) / (workers * _BEATS_A_WORKER)
    return Ceiling(statistics.median(cpu), heartbeat, rates, [1 / seconds for seconds in cpu])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--births", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = vars(parser.parse_args())
    print(json.dumps(arguments | asdict(measure(**arguments)), indent=2))


if __name__ == "__main__":
    main()
