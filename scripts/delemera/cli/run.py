"""Run the workflow, with the folder's config.yaml if there is one, or else the demo."""

import argparse
import os

from delemera.core.job import BRIEF
from delemera.workflow.api import project_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "snakemake",
        nargs="*",
        metavar="ARGUMENT",
        help="any of Snakemake's, such as `--cores 4 -- check`, `-n` or `--profile summit`",
    )
    parser.add_argument("--quick", action="store_true", help="a verdict in minutes, with no search")
    parser.add_argument("--verbose", action="store_true", help="print every job, as Snakemake does")


def main(arguments: argparse.Namespace) -> None:
    words = arguments.snakemake
    own = ("--verbose", "--quick")
    command = project_command([word for word in words if word not in own], "--quick" in words)
    if "--verbose" not in words:
        os.environ[BRIEF] = "1"
    # Snakemake takes this process's place, so that signals and the exit status are its own.
    os.execv(command[0], command)
