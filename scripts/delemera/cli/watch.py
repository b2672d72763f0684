"""Print the state of each search and of the diagnosis. It only reads, so it is safe in a run."""

import argparse
import time
from pathlib import Path

from delemera.config.loading import read_config_files
from delemera.core.errors import InputError
from delemera.core.layout import Layout
from delemera.diagnosis.status import describe_diagnosis
from delemera.search.folder import JOURNAL
from delemera.search.state import describe_search
from delemera.workflow.api import project_configs, results_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path(), metavar="DIR",
        help="a project, its results folder, or one variant's search folder (default: here)",
    )  # fmt: skip


def _states(folder: Path, now: float) -> list[str]:
    if (folder / JOURNAL).is_file():
        return [describe_search(folder, now)]
    config = read_config_files(project_configs(folder))
    for results in (folder, results_folder(folder, config)):
        layout = Layout(results)
        journals = sorted(layout.search("*").parent.glob(f"*/{JOURNAL}"))
        states = [describe_search(one.parent, now) for one in journals if one.is_file()]
        if layout.diagnosis().is_dir():
            states.append(describe_diagnosis(layout, now))
        if states:
            return states
        if (results / "logs").is_dir():
            return ["Nothing has trained yet. The data's stages come first."]
    remedy = "Name a project or its results folder, once a run has started."
    raise InputError(folder.absolute(), "holds no search and no diagnosis", remedy)


def main(arguments: argparse.Namespace) -> None:
    print("\n".join(_states(arguments.folder, time.time())))
