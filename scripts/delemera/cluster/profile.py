"""What the Snakefile asks about a cluster profile before it submits anything."""

import math
import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from delemera.cluster.admission import (
    budget_warnings,
    fewest_nodes,
    require_admissible,
    with_gpus,
    with_partitions,
)
from delemera.cluster.machines import SITES, Request
from delemera.config.cluster import ClusterSettings
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError


def site_of(resource_names: Iterable[str]) -> str | None:
    """Find the profile's site, which it names with a resource scope such as `site_summit`."""
    names = set(resource_names)
    return next((site for site in SITES if f"site_{site}" in names), None)


def further_jobs(site_name: str | None, cluster: ClusterSettings, trainings: int) -> int:
    """Count the resubmissions that make up the wall time, if its few nodes get less a job."""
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
