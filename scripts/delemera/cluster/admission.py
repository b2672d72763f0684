"""Find a run's site, and check that it would accept the requests, before any is submitted."""

import math
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from delemera.cluster import lsf, slurm
from delemera.cluster.machines import SITES, Bins, Request, Site
from delemera.config.cluster import ClusterSettings
from delemera.config.search import SearchSettings
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError, list_problems


def with_partitions(site: Site) -> Site:
    """Fill in the site's queues from what its Slurm reports, if none are written down."""
    if site.queues:
        return site
    queues, default = slurm.partitions()
    return replace(site, queues=queues, usual_queue=default)


def with_gpus(site: Site, cluster: ClusterSettings) -> tuple[ClusterSettings, list[str]]:
    """Fill in `gpus_per_node` from the partition's nodes, and return any warnings too.

    A job takes whole nodes with their GPUs, but Slurm gives its steps only those that it asks for.
    """
    queue = cluster.queue or site.usual_queue
    if site.gpus or not site.queues or not queue:
        return cluster, []
    counts = sorted(slurm.gpu_counts(queue))
    warnings = []
    if not counts and cluster.gpus_per_node is None:
        warnings.append(
            f"`sinfo` does not say what the nodes of `{queue}` have, so the search will ask for no "
            "GPU. Choose with `cluster.gpus_per_node`."
        )
    counts = counts or [0]
    if cluster.gpus_per_node is None:
        if slurm.names_gpus((*cluster.options, *cluster.search_options)):
            raise DelemeraError(
                "The options under `cluster` ask for GPUs. Say in `cluster.gpus_per_node` how "
                "many that gives each node."
            )
        cluster = replace(cluster, gpus_per_node=counts[0])
        if len(counts) > 1:
            warnings.append(
                f"The nodes of `{queue}` have {counts[0]} to {counts[-1]} GPUs, so the search "
                f"will use {counts[0] or 'none'}. Choose with `cluster.gpus_per_node`."
            )
    if counts[0] and not cluster.data_queue:
        warnings.append(
            f"The data jobs use no GPU, and will take whole GPU nodes of `{queue}`. Name a "
            "partition for them in `cluster.data_queue`."
        )
    return cluster, warnings


def _limit(bins: Bins, nodes: int) -> int:
    return next((minutes for most, minutes in bins if nodes <= most), 0)


def _bins(site: Site, request: Request) -> Bins:
    """Of several queues, the one that allows most counts. Nothing if the limits are unknown."""
    if not site.queues or not (names := request.queue or site.usual_queue):
        return ()
    unknown = [name for name in names.split(",") if name not in site.queues]
    if unknown:
        key = "queue" if request.is_search else "data_queue"
        raise DelemeraError(
            f"`cluster.{key}`: {site.name} has no {site.queue_word} `{unknown[0]}`. "
            f"Choose from {', '.join(site.queues)}."
        )
    queues = [site.queues[name] for name in names.split(",")]
    sizes = sorted({most for bins in queues for most, _ in bins})
    return tuple((size, max(_limit(bins, size) for bins in queues)) for size in sizes)


def longest_minutes(site: Site, request: Request) -> float:
    """Give the wall-time limit for the request's queue and number of nodes."""
    return _limit(_bins(site, request), request.nodes) or math.inf


def fewest_nodes(site: Site, request: Request, trainings: int) -> Request:
    """Ask for one worker a training, for as long as so few nodes may run. Trainings can pause."""
    needed = math.ceil(trainings / request.workers_per_node)
    smaller = replace(request, nodes=min(needed, request.nodes))
    return replace(smaller, minutes=int(min(request.minutes, longest_minutes(site, smaller))))


def _size_problems(site: Site, request: Request) -> list[str]:
    bins = _bins(site, request)
    queue = f"{site.name}'s {request.queue or 'default'} {site.queue_word}"
    if bins and request.nodes > bins[-1][0]:
        return [
            f"`cluster.nodes` is {request.nodes}, and {queue} gives a job at most {bins[-1][0]}."
        ]
    if request.minutes <= (limit := longest_minutes(site, request)):
        return []
    fewest = [1, *(most + 1 for most, _ in bins)]
    own = next(index for index, (most, _) in enumerate(bins) if request.nodes <= most)
    remedy = f"Ask for {limit:.0f}, and run the same command again to continue the search"
    enough = [index for index, (_, minutes) in enumerate(bins) if minutes >= request.minutes]
    if enough and enough[0] > own:
        remedy += f"; or ask for {fewest[enough[0]]} nodes or more"
    elif enough:
        remedy += f"; or ask for {bins[enough[0]][0]} nodes or fewer"
    return [
        f"`cluster.walltime` is {request.minutes} minutes, and {queue} gives {fewest[own]} to "
        f"{bins[own][0]} nodes at most {limit:.0f}. {remedy}."
    ]


def _option_problems(site: Site, request: Request) -> list[str]:
    own = (lsf if site.scheduler == "lsf" else slurm).OWN_OPTIONS
    problems = []
    for option in request.options:
        # Slurm lets a value follow a short option at once, as in -N4.
        is_short = site.scheduler == "slurm" and not option.startswith("--")
        name = option[:2] if is_short else re.split("[= ]", option)[0]
        if name in own:
            problems.append(f"`{option}` cannot be an option. Set `cluster.{own[name]}` instead.")
    return problems


def require_admissible(
    site: Site, request: Request, needs_project: bool, searches: int = 1, jobs: int = 1
) -> None:
    """Raise with every reason to reject the request. `jobs` is the most submitted at once."""
    problems = _size_problems(site, request) + _option_problems(site, request)
    if site.most_jobs and jobs > site.most_jobs:
        problems.append(f"`--jobs` is {jobs}, and a user may have {site.most_jobs} jobs queued.")
    if site.scheduler == "lsf" and request.queue == "debug" and min(searches, jobs) > 1:
        problems.append(
            f"The debug queue takes one job a user, not {searches} searches. Add `--jobs 1`."
        )
    if needs_project and site.charges_projects and not request.project:
        problems.append(f"`cluster.project` is missing, and {site.name} charges every job to one.")
    if site.gpus and request.gpus_per_node > site.gpus:
        problems.append(
            f"`cluster.gpus_per_node` is {request.gpus_per_node}, and a node of {site.name} "
            f"has {site.gpus}."
        )
    if problems:
        job = "The search's job" if request.is_search else "The data jobs"
        raise list_problems(f"{job} would be rejected by {site.name}:", problems)


def budget_warnings(request: Request, search: SearchSettings) -> list[str]:
    """Warn if the births are too few to fill the workers, or to evolve."""
    births = search.births
    workers = request.workers
    warnings = []
    if births < workers:
        warnings.append(
            f"`search.births` is {births}, so {workers - births} of the {workers} workers would "
            "stay idle. Raise it, or lower `cluster.nodes`."
        )
    random_births = max(workers, search.random_births)
    if search.strategy == "evolution" and births <= random_births:
        warnings.append(
            f"`search.births` is {births}, and the first {random_births} are drawn at random, so "
            f"there would be no evolution. Raise it to several times {random_births}."
        )
    return warnings


def site_of(resource_names: Iterable[str]) -> str | None:
    """Find the profile's site, which it names with a resource scope such as `site_summit`."""
    names = set(resource_names)
    return next((site for site in SITES if f"site_{site}" in names), None)


def further_jobs(site_name: str | None, cluster: ClusterSettings, trainings: int) -> int:
    """Count the resubmissions needed if `fewest_nodes` cuts a job short of the wall time."""
    if site_name is None:
        return 0
    site = SITES[site_name]
    whole = Request.for_search(site, cluster)
    return math.ceil(whole.minutes / fewest_nodes(site, whole, trainings).minutes) - 1


def _torch_is_for_cpus() -> bool:
    """Read from its version file, because importing torch takes seconds."""
    spec = find_spec("torch")
    version = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    lines = version.read_text().splitlines() if version else []
    builds = [line for line in lines if line.startswith(("cuda", "hip"))]
    return bool(builds) and all(line.endswith("None") for line in builds)


def _torch_warnings(request: Request, uses_conda: bool) -> list[str]:
    if not request.gpus_per_node:
        return []
    if uses_conda and not os.environ.get("CONDA_OVERRIDE_CUDA"):
        raise DelemeraError(
            "The search asks for GPUs, but conda would give it a torch for CPUs. First run "
            "`export CONDA_OVERRIDE_CUDA=12.6`, with the CUDA version that `nvidia-smi` shows on "
            "a compute node. For AMD's GPUs, run without `--sdm conda`: see docs/clusters.md."
        )
    if not uses_conda and _torch_is_for_cpus():
        return [
            "The search asks for GPUs, and this environment's torch is built for CPUs alone, so it "
            "would stop. Install a build for the nodes' GPUs: see docs/clusters.md."
        ]
    return []


def check_request(
    site_name: str, settings: Settings, is_dry_run: bool, jobs: int, uses_conda: bool
) -> tuple[ClusterSettings, list[str]]:
    """Refuse what the site would reject. Return the settings to submit with, and any warnings."""
    site = with_partitions(SITES[site_name])
    cluster, warnings = with_gpus(site, settings.cluster)
    request = Request.for_search(site, cluster)
    require_admissible(site, request, not is_dry_run, len(settings.variants), jobs)
    require_admissible(site, Request.for_data(site, cluster, minutes=1), not is_dry_run)
    warnings += _torch_warnings(request, uses_conda) + budget_warnings(request, settings.search)
    return cluster, warnings
