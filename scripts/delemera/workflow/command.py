"""Snakemake's command line for a project folder."""

import argparse
import os
from pathlib import Path

from delemera.config.loading import read_config_file
from delemera.core.locations import SNAKEFILE, WORKFLOW

CONFIG = "config.yaml"
_QUICK = WORKFLOW / "config" / "quick.yaml"


def snakemake_arguments(words: list[str], quick: bool = False) -> list[str]:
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
    files = [*([str(config)] if config.is_file() else []), *known.configfile]
    files += [str(_QUICK)] if quick else []
    after = ["--configfile", *files] if files != known.configfile else []
    return [*before, *words[:end], *after, *words[end:]]
