"""The entry of a rule that drives dask workers."""

import logging
from collections.abc import Callable

from delemera.cluster.machines import Allocation
from delemera.config.loading import resolve_settings
from delemera.config.settings import Settings
from delemera.core.job import run_rule

# It is given the settings, the cluster's name, the cores and the deadline.
Driver = Callable[[Settings, str | None, int | None, float | None], object]


def drive(driver: Driver, settings: Settings, cores: int | None) -> None:
    """Call a driver with the site and the deadline of this batch job, if it is in one."""
    allocation = Allocation.of_this_job()
    driver(settings, allocation.site, cores, allocation.deadline)


def run_driver(driver: Driver) -> None:
    """Run a driver as a rule's job."""
    run_rule(lambda job: drive(driver, resolve_settings(job.config), job.threads), logging.INFO)
