"""Starting Snakemake on a project, and reading its verdict."""

import argparse
import csv
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from delemera.config.loading import Config, read_config_files
from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import read_record
from delemera.core.job import BRIEF
from delemera.core.layout import Layout
from delemera.core.records import load
from delemera.locations import SNAKEFILE, WORKFLOW
from delemera.workflow.stages import STAGE_OF, rules_of_target

if TYPE_CHECKING:
    from delemera.diagnosis.verdict import Verdict

CONFIG = "config.yaml"
AnyPath = str | os.PathLike[str]
_SNAKEMAKE = (sys.executable, "-m", "snakemake", "--snakefile", str(SNAKEFILE))
_SHOWN_LINES = 50
QUICK_CONFIG = WORKFLOW / "config" / "quick.yaml"


def project_configs(folder: Path, given: Iterable[AnyPath] = ()) -> list[Path]:
    """List the folder's own config if it has one, and then the given ones that lie over it."""
    own = [folder / CONFIG] if (folder / CONFIG).is_file() else []
    return [Path(file).absolute() for file in (*own, *given)]


def results_folder(folder: Path, config: Config) -> Path:
    """Give the results folder of the project in `folder`."""
    return folder / Path(str(config.get("results", "results"))).expanduser()


def _stages_among(words: Iterable[str]) -> set[str]:
    """The stages that these words of a command line name, by their targets or their rules."""
    names = ("report" if word.endswith("/report.html") else word for word in words)
    return {STAGE_OF[rule] for name in names for rule in rules_of_target(name)}


def _has_quick_verdict(folder: Path, configs: Sequence[str], overrides: Sequence[str]) -> bool:
    config = read_config_files(list(map(Path, configs)))
    config |= {key: value for key, _, value in (pair.partition("=") for pair in overrides)}
    verdict = Layout(results_folder(folder, config)).verdict()
    return verdict.is_file() and bool(read_record(verdict).get("quick"))


def project_command(words: Sequence[str], quick: bool = False) -> list[str]:
    """Build Snakemake's command from the user's words, adding the folder's config and cores."""
    end = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser("delemera run", add_help=False, allow_abbrev=False)
    parser.add_argument("-d", "--directory", type=Path, default=Path())
    parser.add_argument("--configfile", "--configfiles", nargs="+", default=[])
    parser.add_argument("--profile", "--executor", "-e", "--jobs", "-j", nargs="?", const="given")
    parser.add_argument("-R", "--forcerun", nargs="*", default=[])
    parser.add_argument("-C", "--config", nargs="*", default=[])
    known, others = parser.parse_known_args(words[:end])
    has_own_limit = known.profile or os.environ.get("SNAKEMAKE_PROFILE")
    own = project_configs(known.directory)
    read_config_files(own)  # Snakemake would name neither the file nor the line at fault.
    files = [*map(str, own), *known.configfile]
    # The figures of a quick verdict need no search.
    asked = _stages_among([*others, *words[end:]]) or _stages_among(known.forcerun)
    if asked & {"figures", "report"} and not asked & {"search", "diagnose", "predict"}:
        quick = quick or _has_quick_verdict(known.directory, files, known.config)
    if quick:
        files.append(str(QUICK_CONFIG))
    # Of two values for an option, Snakemake takes the later.
    before = [] if has_own_limit else ["--cores", "all"]
    after = ["--configfile", *files] if files != known.configfile else []
    return [*_SNAKEMAKE, *before, *words[:end], *after, *words[end:]]


@dataclass(frozen=True)
class LoggedRuns:
    """Runs here with just the configs given. Snakemake gets `options`, and fills `log`."""

    options: Sequence[str]
    log: Path

    def _command(self, configs: Sequence[Path], *words: str) -> list[str]:
        files = ["--configfile", *(str(path.absolute()) for path in configs)] if configs else []
        return [*_SNAKEMAKE, *self.options, *files, *words]

    def is_up_to_date(self, configs: Sequence[Path], target: str) -> bool:
        """Tell whether Snakemake would run no job for the target."""
        command = self._command(configs, "--summary", "--", target)
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
        plans = [row["plan"] for row in csv.DictReader(ended.stdout.splitlines(), delimiter="\t")]
        return set(plans) == {"no update"}

    def run(self, configs: Sequence[Path], target: str) -> None:
        """Make the target. If that fails, raise with the end of the log."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("a", encoding="utf-8") as log:
            # Brief, so that the cause of a failure is near the log's end.
            ended = subprocess.run(
                self._command(configs, "--", target),
                stdout=log,
                stderr=log,
                env=os.environ | {BRIEF: "1"},
                check=False,
            )
        if ended.returncode:
            heading = f"The workflow stopped before `{target}`. {self.log} ends:"
            lines = self.log.read_text(encoding="utf-8", errors="replace").splitlines()
            raise DelemeraError("\n".join([heading, *lines[-_SHOWN_LINES:]]))


def run(
    folder: AnyPath = ".",
    *targets: str,
    quick: bool = False,
    configfiles: Sequence[AnyPath] = (),
    cores: int | None = None,
    snakemake_options: Sequence[str] = (),
) -> Path:
    """Run the workflow as `delemera run` does in that folder, and return the results folder.

    `configfiles` go over the folder's config.yaml.
    """
    project = Path(folder).absolute()
    files = [Path(file).absolute() for file in configfiles]
    if not project.is_dir():
        raise InputError(project, "no such folder", "Make a project with `delemera init`.")
    config = read_config_files(project_configs(project, files))
    words = [*snakemake_options, "--directory", str(project)]
    words += ["--cores", str(cores)] if cores else []
    words += ["--configfile", *map(str, files)] if files else []
    # A notebook shows what Python prints, and not what another process does.
    with subprocess.Popen(
        project_command([*words, "--", *targets], quick),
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
    return results_folder(project, config)


def read_verdict(results: AnyPath = "results") -> "Verdict":
    """Read a results folder's verdict.json, with its fields as attributes."""
    from delemera.diagnosis.verdict import Verdict  # No command need wait for this.

    path = Layout(Path(results)).verdict()
    if not path.is_file():
        raise InputError(path, "no such file", "Name a results folder whose `diagnose` has run.")
    return load(Verdict, path)
