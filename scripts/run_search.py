"""Search for one variant's best network. Needs the results of the `normalize` target.

The workflow's `run_search` rule runs this. Run alone with the same config, it is the same search.
"""

import argparse
import logging
from functools import partial
from pathlib import Path

from delemera.cluster.driver_command import drive
from delemera.config.loading import merge, name_of_config, read_config_files, resolve_settings
from delemera.config.settings import Settings
from delemera.core.job import RuleJob, is_rule_job, logged, run_rule


def search(variant: str, settings: Settings, cores: int | None) -> None:
    """Run the variant's search, within this batch job's allocation if there is one."""
    # Each local worker imports this file too, and needs none of the driver.
    from delemera.search.driver import run_search

    drive(partial(run_search, variant), settings, cores)


def main(job: RuleJob) -> None:
    """Run the search that the rule asks for."""
    search(job.wildcards["variant"], resolve_settings(job.config), job.threads)


def main_alone() -> None:
    """Run the search that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variant", help="the name of a variant, such as global")
    parser.add_argument("--configfile", nargs="+", type=Path, default=[], metavar="FILE")
    parser.add_argument("--cores", type=int, help="cores for a local cluster (default: all)")
    parser.add_argument("--scheduler", help="a running dask scheduler's address or scheduler file")
    parser.add_argument("--log", type=Path, help="also write the progress to this file")
    arguments = parser.parse_args()
    with logged(arguments.log, logging.INFO):
        config = read_config_files(arguments.configfile)
        if arguments.scheduler:
            config = merge(config, {"search": {"scheduler": arguments.scheduler}})
        settings = resolve_settings(config, name_of_config(arguments.configfile))
        search(arguments.variant, settings, arguments.cores)


if __name__ == "__main__":
    if is_rule_job():
        run_rule(main, logging.INFO)
    else:
        main_alone()
