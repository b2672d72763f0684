"""A project from Python: running it, and reading its verdict."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from delemera.config.loading import Config, merge, read_config_file
from delemera.core.errors import DelemeraError, InputError
from delemera.core.job import BRIEF
from delemera.core.layout import Layout
from delemera.core.records import load
from delemera.diagnosis.verdict_record import Verdict
from delemera.workflow.command import CONFIG, snakemake_arguments

AnyPath = str | os.PathLike[str]


def run(
    folder: AnyPath = ".",
    *targets: str,
    quick: bool = False,
    configfiles: Sequence[AnyPath] = (),
    cores: int | None = None,
    snakemake_options: Sequence[str] = (),
) -> Path:
    """As `delemera run` in that folder. Returns the results folder.

    `configfiles` go over the folder's config.yaml.
    """
    project, files = Path(folder).absolute(), [Path(file).absolute() for file in configfiles]
    if not project.is_dir():
        raise InputError(project, "no such folder", "Make a project with `delemera init`.")
    config: Config = {}
    for file in [*filter(Path.is_file, [project / CONFIG]), *files]:
        config = merge(config, read_config_file(file))
    words = [*snakemake_options, "--directory", str(project)]
    words += ["--cores", str(cores)] if cores else []
    words += ["--configfile", *map(str, files)] if files else []
    words = snakemake_arguments([*words, "--", *targets], quick)
    # A notebook shows what Python prints, and not what another process does.
    with subprocess.Popen(
        [sys.executable, "-m", "snakemake", *words],
        cwd=project,
        env=os.environ | {BRIEF: "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
    if process.returncode:
        raise DelemeraError(f"The run in {project} failed. The lines above say why.")
    return project / Path(str(config.get("results", "results"))).expanduser()


def read_verdict(results: AnyPath = "results") -> Verdict:
    """verdict.json, with its fields as attributes."""
    if not (path := Layout(Path(results)).verdict()).is_file():
        raise InputError(path, "no such file", "Name a results folder whose `diagnose` has run.")
    return load(Verdict, path)
