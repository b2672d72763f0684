"""The command line of a rule that drives dask workers for the whole config."""

import argparse
import json
import logging
from collections.abc import Callable
from pathlib import Path

from delemera.batch.allocation import Allocation
from delemera.config.loading import resolve_settings
from delemera.config.settings import Settings
from delemera.core.job import logged

# It is given the settings, the cluster's name, the cores and the deadline.
Driver = Callable[[Settings, str | None, int | None, float | None], object]


def run_driver(driver: Driver, description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--config-json", type=json.loads, required=True)
    parser.add_argument("--cores", type=int)
    parser.add_argument("--log", type=Path)
    arguments = parser.parse_args()
    with logged(arguments.log, terminal_level=logging.INFO):
        settings, allocation = resolve_settings(arguments.config_json), Allocation.of_this_job()
        driver(settings, allocation.site, arguments.cores, allocation.deadline)
