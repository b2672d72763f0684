"""Whether a site would accept a request, asked before anything is submitted."""

import math
from dataclasses import replace

from delemera.batch import slurm
from delemera.batch.machines import Bins, Request, Site
from delemera.config.search import SearchSettings
from delemera.core.errors import DelemeraError, list_problems
from delemera.core.files import Record
from delemera.core.records import parse


def _bins(site: Site, request: Request) -> Bins:
    if not site.queues:
        return slurm.partition_bins(request.queue)
    if request.queue not in site.queues:
        raise DelemeraError(
            f"`cluster.queue`: {site.name} has no queue `{request.queue}`. "
            f"Choose from {', '.join(site.queues)}."
        )
    return site.queues[request.queue]


def longest_minutes(site: Site, request: Request) -> float:
    """The wall-time limit for the request's queue and number of nodes."""
    return next(
        (minutes for most, minutes in _bins(site, request) if request.nodes <= most), math.inf
    )


def fewest_nodes(site: Site, request: Request, trainings: int) -> Request:
    """A worker for each training, within the request, and enough nodes to keep its wall time."""
    needed = math.ceil(trainings / request.workers_per_node)
    sizes = [needed, *(most + 1 for most, _ in _bins(site, request) if most >= needed)]
    smaller = (replace(request, nodes=nodes) for nodes in sizes if nodes < request.nodes)
    return next((one for one in smaller if one.minutes <= longest_minutes(site, one)), request)


def _size_problems(site: Site, request: Request) -> list[str]:
    bins = _bins(site, request)
    queue = f"{site.name}'s {request.queue or 'default'} queue"
    if bins and request.nodes > bins[-1][0]:
        return [
            f"`cluster.nodes` is {request.nodes}, and {queue} gives a job at most {bins[-1][0]}."
        ]
    if request.minutes <= (limit := longest_minutes(site, request)):
        return []
    fewest = [1, *(most + 1 for most, _ in bins)]
    own = next(index for index, (most, _) in enumerate(bins) if request.nodes <= most)
    enough = [
        fewest[index] for index, (_, minutes) in enumerate(bins) if minutes >= request.minutes
    ]
    return [
        f"`cluster.walltime` is {request.minutes} minutes, and {queue} gives {fewest[own]} to "
        f"{bins[own][0]} nodes at most {limit:.0f}. Ask for {limit:.0f}, and run the same command "
        "again to continue the search"
        + (f"; or ask for {enough[0]} nodes or more." if enough else ".")
    ]


def require_admissible(
    site: Site, request: Request, needs_project: bool, searches: int = 1, jobs: int = 1
) -> None:
    """`jobs` is the most that Snakemake may have submitted at once."""
    problems = _size_problems(site, request)
    if site.most_jobs and jobs > site.most_jobs:
        problems.append(f"`--jobs` is {jobs}, and a user may have {site.most_jobs} jobs queued.")
    if site.queues and request.queue == "debug" and min(searches, jobs) > 1:
        problems.append(
            f"The debug queue takes one job a user, not {searches} searches. Add `--jobs 1`."
        )
    if needs_project and site.queues and not request.project:
        problems.append(f"`cluster.project` is missing, and {site.name} charges every job to one.")
    if site.gpus and request.gpus_per_node > site.gpus:
        problems.append(
            f"`cluster.gpus_per_node` is {request.gpus_per_node}, and a node of {site.name} "
            f"has {site.gpus}."
        )
    if problems:
        raise list_problems(f"The search's job would be rejected by {site.name}:", problems)


def budget_warnings(request: Request, search: Record) -> list[str]:
    births, workers = search["births"], request.workers
    warnings = []
    if births < workers:
        warnings.append(
            f"`search.births` is {births}, so {workers - births} of the {workers} workers would "
            "stay idle. Raise it, or lower `cluster.nodes`."
        )
    random_births = max(workers, parse(SearchSettings, search).random_births)
    if search["strategy"] == "evolution" and births <= random_births:
        warnings.append(
            f"`search.births` is {births}, and the first {random_births} are drawn at random, so "
            f"there would be no evolution. Raise it to several times {random_births}."
        )
    return warnings
