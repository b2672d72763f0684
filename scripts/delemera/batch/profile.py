"""What the Snakefile does for a cluster profile before any job is submitted."""

import json
import os
import sys
from collections.abc import Iterable

from delemera.batch.adapter import SETTINGS_VARIABLE
from delemera.batch.admission import budget_warnings, require_admissible
from delemera.batch.machines import SITES, Request
from delemera.core.files import Record
from delemera.core.locations import WORKFLOW


def site_of(resource_names: Iterable[str]) -> str | None:
    """A profile names its site with a resource scope, such as `site_summit`."""
    names = set(resource_names)
    return next((site for site in SITES if f"site_{site}" in names), None)


def prepare_submission(site_name: str, config: Record, is_dry_run: bool, jobs: int) -> list[str]:
    """Refuse what the site would reject, make the adapter callable, and return any warnings."""
    site = SITES[site_name]
    request = Request.for_search(site, config["cluster"])
    require_admissible(site, request, not is_dry_run, len(config["variants"]), jobs)
    os.environ[SETTINGS_VARIABLE] = json.dumps({"site": site_name, **config["cluster"]})
    os.environ["DELEMERA_PYTHON"] = sys.executable
    os.environ["PATH"] = os.pathsep.join([str(WORKFLOW / "profiles/bin"), os.environ["PATH"]])
    return budget_warnings(request, config["search"])
