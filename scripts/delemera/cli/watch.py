"""Print the state of each search from its journal. It only reads, so it is safe during a run."""

import argparse
import time
from pathlib import Path

from delemera.cli.run import CONFIG
from delemera.core.errors import InputError
from delemera.core.layout import Layout
from delemera.search.folder import JOURNAL
from delemera.search.state import describe_search


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path(), metavar="DIR",
        help="a project, its results folder, or one variant's search folder (default: here)",
    )  # fmt: skip


def _searches(folder: Path) -> list[Path]:
    from delemera.config.loading import read_config_file

    if (folder / JOURNAL).is_file():
        return [folder]
    config = read_config_file(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    for results in (folder, folder / str(config.get("results", "results"))):
        if journals := sorted(Layout(results).search("*").parent.glob(f"*/{JOURNAL}")):
            return [journal.parent for journal in journals if journal.is_file()]
    remedy = "Name the results folder, or wait until the `search` stage has started."
    raise InputError(folder.absolute(), "holds no search", remedy)


def main(arguments: argparse.Namespace) -> None:
    print("\n".join(describe_search(folder, time.time()) for folder in _searches(arguments.folder)))
