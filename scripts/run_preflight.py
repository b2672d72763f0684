"""Try a search's allocation for a few minutes. The `preflight` target starts this."""

import argparse
import json
import logging
from pathlib import Path

from delemera.batch.allocation import Allocation
from delemera.config.loading import resolve_settings
from delemera.core.job import logged


def main(arguments: argparse.Namespace) -> None:
    from delemera.preflight.driver import run_preflight

    settings, allocation = resolve_settings(arguments.config_json), Allocation.of_this_job()
    run_preflight(settings, allocation.site, arguments.cores, allocation.deadline)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config-json", type=json.loads, required=True)
    parser.add_argument("--cores", type=int)
    parser.add_argument("--log", type=Path)
    arguments = parser.parse_args()
    with logged(arguments.log, terminal_level=logging.INFO):
        main(arguments)
