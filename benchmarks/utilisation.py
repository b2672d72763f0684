"""How busy dask workers stay before the drain: our loop, LEAP's `steady_state`, and generations.

make bench ROWS=utilisation

All three run on one cluster of warm workers, and get the same sleeps of 2 to 20 s in the same
order. Only the sleeps count as work, from the call of the loop to the start of the last birth.
"""

import argparse
import json
import random
import statistics
import time
from collections.abc import Iterator
from typing import Any

from benchmarks import sleeping

# When the loop was called, and when each evaluation began and ended.
Run = tuple[float, list[sleeping.Span]]


def utilisation(began: float, spans: list[sleeping.Span], workers: int) -> float:
    drain = max(start for start, _ in spans)
    return sum(min(end, drain) - start for start, end in spans) / (workers * (drain - began))


def leap(client: Any, sleeps: list[float], workers: int) -> Run:
    from leap_ec import Representation, ops  # type: ignore
    from leap_ec.distrib import DistributedIndividual, asynchronous  # type: ignore
    from leap_ec.problem import FunctionProblem  # type: ignore

    remaining = iter(sleeps)
    outcomes = []

    def mutate(clones: Iterator[Any]) -> Iterator[Any]:
        for clone in clones:
            clone.genome = {"sleep": next(remaining)}
            yield clone

    client.run(exec, "import leap_ec.distrib.asynchronous, leap_ec.problem, benchmarks.sleeping")
    began = time.time()
    asynchronous.steady_state(
        client,
        max_births=len(sleeps) - workers,
        init_pop_size=workers,
        pop_size=workers,
        representation=Representation(
            initialize=lambda: {"sleep": next(remaining)}, individual_cls=DistributedIndividual
        ),
        problem=FunctionProblem(sleeping.fitness, maximize=True),
        offspring_pipeline=[ops.tournament_selection, ops.clone, mutate, ops.pool(size=1)],
        evaluated_probe=lambda individual: outcomes.append(individual.genome),
    )
    return began, [(genome["asleep"], genome["awake"]) for genome in outcomes]


def generational(client: Any, sleeps: list[float], workers: int) -> Run:
    began = time.time()
    spans = []
    for first in range(0, len(sleeps), workers):
        generation = sleeps[first : first + workers]
        spans += client.gather(client.map(sleeping.sleep, generation, pure=False))
    return began, spans


def main() -> None:
    # Imported here, because each worker's training process imports this module too.
    from distributed import Client

    from benchmarks.sleeping_search import cluster_of, search, warm_workers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--births", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    count = arguments.workers
    shares: dict[str, list[float]] = {"delemera": [], "leap": [], "generational": []}

    def note(name: str, began: float, spans: list[sleeping.Span]) -> None:
        assert len(spans) == arguments.births
        shares[name].append(utilisation(began, spans, count))
        print(name, shares[name][-1], flush=True)

    draws = [random.Random(seed) for seed in range(arguments.rounds)]
    rounds = [[rng.uniform(2, 20) for _ in range(arguments.births)] for rng in draws]
    with cluster_of(count) as cluster, warm_workers(cluster) as workers:
        for sleeps in rounds:
            note("delemera", *search(workers, sleeps.__getitem__, arguments.births, pool=count))
            # LEAP needs a default client, which ours is not.
            with Client(cluster.client.scheduler.address, security=cluster.client.security) as own:
                note("leap", *leap(own, sleeps, count))
        for sleeps in rounds:
            note("generational", *generational(cluster.client, sleeps, count))
    result = {name: {"mean": statistics.mean(each), "each": each} for name, each in shares.items()}
    print(json.dumps(vars(arguments) | result, indent=2))


if __name__ == "__main__":
    main()
