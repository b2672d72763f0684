"""Run the workflow, with the folder's config.yaml if there is one, or else the demo."""

import argparse
import os
import sys
from pathlib import Path

from delemera.config.loading import read_config_file
from delemera.core.locations import SNAKEFILE

CONFIG = "config.yaml"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "snakemake", nargs="*", metavar="ARGUMENT",
        help="any of Snakemake's, such as `--cores 4 -- check`, `-n` or `--profile summit`",
    )  # fmt: skip


def snakemake_arguments(words: list[str]) -> list[str]:
    """The user's, with the Snakefile, the folder's config beneath theirs, and all cores if none."""
    end = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser("delemera run", add_help=False, allow_abbrev=False)
    parser.add_argument("-d", "--directory", type=Path, default=Path())
    parser.add_argument("--configfile", "--configfiles", nargs="+", default=[])
    parser.add_argument("--profile", "--executor", "-e", "--jobs", "-j", nargs="?", const="given")
    known, _ = parser.parse_known_args(words[:end])
    has_own_limit = known.profile or os.environ.get("SNAKEMAKE_PROFILE")
    # Of two values for an option, Snakemake takes the later.
    before = [*([] if has_own_limit else ["--cores", "all"]), "--snakefile", str(SNAKEFILE)]
    config = (known.directory / CONFIG).absolute()
    if config.is_file():
        read_config_file(config)  # Snakemake would name neither the file nor the line at fault.
    after = ["--configfile", str(config), *known.configfile] if config.is_file() else []
    return [*before, *words[:end], *after, *words[end:]]


def main(arguments: argparse.Namespace) -> None:
    command = [sys.executable, "-m", "snakemake", *snakemake_arguments(arguments.snakemake)]
    # Snakemake takes this process's place, so that signals and the exit status are its own.
    os.execv(sys.executable, command)
