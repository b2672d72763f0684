"""Search for one variant's best network. Needs the results of the `normalize` target.

The workflow's `run_search` rule runs this. Run alone with the same config, it is the same search.
"""

import argparse
import json
import logging
from pathlib import Path

from delemera.batch.allocation import Allocation
from delemera.config.loading import Config, merge, read_config_file, resolve_settings
from delemera.core.job import logged


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variant", help="the name of a variant, such as global")
    parser.add_argument("--configfile", nargs="+", type=Path, default=[], metavar="FILE")
    parser.add_argument("--cores", type=int, help="cores for a local cluster (default: all)")
    parser.add_argument("--scheduler", help="a running dask scheduler's address or scheduler file")
    parser.add_argument("--log", type=Path, help="also write the progress to this file")
    parser.add_argument("--config-json", type=json.loads, default={}, help=argparse.SUPPRESS)
    return parser.parse_args()


def main(arguments: argparse.Namespace) -> None:
    from delemera.search.driver import run_search

    given: Config = arguments.config_json
    for path in arguments.configfile:
        given = merge(given, read_config_file(path))
    if arguments.scheduler:
        given = merge(given, {"search": {"scheduler": arguments.scheduler}})
    settings = resolve_settings(given, " + ".join(map(str, arguments.configfile)) or "The config")
    allocation = Allocation.of_this_job()
    run_search(settings, arguments.variant, allocation.site, arguments.cores, allocation.deadline)


if __name__ == "__main__":
    arguments = parse_arguments()
    with logged(arguments.log, terminal_level=logging.INFO):
        main(arguments)
