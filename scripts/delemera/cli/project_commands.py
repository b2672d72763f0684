"""The commands that make, run, watch and mend a project."""

import argparse
import os
import shlex
import textwrap
import time
from pathlib import Path

from delemera.config.dataset import ChipSettings
from delemera.config.loading import read_config_files
from delemera.core.errors import InputError
from delemera.core.job import BRIEF
from delemera.core.layout import Layout
from delemera.core.progress import STATUS, Status, describe_duration
from delemera.core.records import load
from delemera.core.warnings import as_warning
from delemera.locations import WORKFLOW
from delemera.reporting.fix_summary import MINOR, FixSummary, describe_gain
from delemera.reporting.tensorboard import write_logs
from delemera.search.folder import JOURNAL, describe_search, driver_of
from delemera.workflow.api import CONFIG, project_command, project_configs, results_folder

_TEMPLATES = Path(__file__).with_name("templates")
_TABLE = "scenes.csv"


def _add_init_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path)
    about = "the DSMs to list in the scene table. Their orthos and layers are paired by name"
    add("--dsms", nargs="+", default=[], metavar="GLOB", help=about)
    add("--truth", metavar="PATH", help="their LiDAR: a file, a folder or a quoted glob")
    about = "DSMs with ready-made error maps, in TIFF, PNG or NumPy. They are paired by name"
    add("--pairs", metavar="FOLDER", help=about)
    add("--paper", action="store_true", help="compare the paper's variants, CLAHE among them")


def _create(path: Path, content: str | Path) -> bool:
    """Write text, or link to a path. False if something is there already."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        if isinstance(content, Path):
            path.symlink_to(content)
        else:
            with path.open("x", encoding="utf-8", errors="replace") as file:
                file.write(content)
    except FileExistsError:
        return False
    return True


def _config(chip_size: int, variant: str) -> str:
    template = (_TEMPLATES / CONFIG).read_text(encoding="utf-8")
    default = ChipSettings().size
    template = template.replace("variants: [local]", f"variants:\n{variant}")
    if chip_size == default:
        return template
    return template.replace(f"#chips:\n#  size: {default}\n", f"chips:\n  size: {chip_size}\n")


def _contents(table: str, chip_size: int, variant: str) -> dict[str, str | Path]:
    contents: dict[str, str | Path] = {
        _TABLE: table,
        CONFIG: _config(chip_size, variant),
        "Snakefile": (_TEMPLATES / "Snakefile").read_text(encoding="utf-8"),
    }
    for profile in sorted(WORKFLOW.glob("profiles/*/config.yaml")):
        name = profile.parent.name
        contents[f"profiles/{name}/config.yaml"] = profile.read_text(encoding="utf-8")
        if name != "default":
            contents[name] = Path("profiles", name)
    return contents


def _write(folder: Path, contents: dict[str, str | Path]) -> list[str]:
    """Create the files and links, and return the names that were there already."""
    try:
        kept = [name for name, content in contents.items() if not _create(folder / name, content)]
    except OSError as error:
        cause = f"cannot be written ({error.strerror})"
        raise InputError(error.filename or folder, cause, "Choose another folder.") from error
    print(f"Wrote {len(contents) - len(kept)} files and links in {folder}.")
    if kept:
        print(f"Kept as they were: {', '.join(kept)}. Remove one to have it written again.")
    return kept


def init_command(arguments: argparse.Namespace) -> None:
    """Make a project folder: a config, a scene table and cluster profiles. It replaces nothing."""
    # The other commands need not wait for GDAL.
    from delemera.project import forecast, init, listing

    folder = arguments.folder
    table = listing.make_first_table(arguments.dsms, arguments.truth)
    chips = init.propose_chips(table)
    if arguments.pairs:
        init.add_pairs(table, arguments.pairs)
    size = chips.size if chips else init.pair_chip_size(table) or ChipSettings().size
    variants = init.paper_variants() if arguments.paper else init.first_variant(table)
    kept = _write(folder, _contents(table.text(folder), size, variants))
    if arguments.paper and CONFIG in kept:
        print(as_warning(f"the paper's variants were not added to the {CONFIG} that is there."))
    can_train = arguments.pairs or any("truth" in row for row in table.rows.values())
    if (arguments.dsms or table.rows) and _TABLE in kept:
        print(as_warning(f"the DSMs were not added to the {_TABLE} that is there."))
    elif table.rows:
        print(*table.summary(), sep="\n")
        if chips:
            setting = "suits this ground" if CONFIG in kept else "was chosen to suit this ground"
            print(f"A `chips.size` of {size} {setting}.")
            if can_train and len(chips.chips) == len(table.rows):
                print(forecast.describe_forecast(chips))
        elif arguments.pairs:
            print(f"A `chips.size` of {size} suits these pairs.")
    elif table.notes:
        print(*table.notes, sep="\n")
    if table.rows and not can_train:
        print(
            "With no `truth`, the base model rates and fuses them:\n"
            f"  cd {shlex.quote(str(folder))}\n  delemera run check\n  delemera run\n"
            f"To train a model of your own, name their LiDAR in {folder / _TABLE}."
        )
        return
    todo = "Look over" if can_train else "To train, fill in"
    print(
        f"{todo} {folder / _TABLE}, and see {folder / CONFIG} for the settings. Then:\n"
        f"  cd {shlex.quote(str(folder))}\n  delemera run check\n"
        "  delemera run --quick   # or, for a search and a model: delemera run"
    )


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    about = "any of Snakemake's, such as `--cores 4 -- check`, `-n` or `--profile summit`"
    parser.add_argument("snakemake", nargs="*", metavar="ARGUMENT", help=about)
    parser.add_argument("--quick", action="store_true", help="a verdict in minutes, with no search")
    parser.add_argument("--verbose", action="store_true", help="print every job, as Snakemake does")


def run_command(arguments: argparse.Namespace) -> None:
    """Run the workflow, with the folder's config.yaml if there is one, or else the demo."""
    words = arguments.snakemake
    own = ("--verbose", "--quick")
    command = project_command([word for word in words if word not in own], "--quick" in words)
    if "--verbose" not in words:
        os.environ[BRIEF] = "1"
    # Snakemake takes this process's place, so that signals and the exit status are its own.
    os.execv(command[0], command)


def _describe_diagnosis(layout: Layout, now: float) -> str:
    driver = driver_of(layout.diagnosis())
    path = layout.diagnosis() / STATUS
    words = f"diagnosis: running ({driver})." if driver else "diagnosis: not running."
    if not path.is_file():
        return words
    status = load(Status, path)
    left = f", about {describe_duration((status.ends or now) - now)} left" if driver else ""
    return f"{words} {status.done} of {status.total} jobs finished{left}."


def _add_watch_arguments(parser: argparse.ArgumentParser) -> None:
    about = "a project, its results folder, or one variant's search folder (default: here)"
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help=about)
    about = "also write each birth's curves for TensorBoard"
    parser.add_argument("--tensorboard", action="store_true", help=about)


def _states(folder: Path, now: float, writes_logs: bool) -> list[str]:
    def state(search: Path) -> str:
        words = describe_search(search, now)
        if writes_logs:
            words += f"\n  curves: tensorboard --logdir {shlex.quote(str(write_logs(search)))}"
        return words

    if (folder / JOURNAL).is_file():
        return [state(folder)]
    config = read_config_files(project_configs(folder))
    for results in (folder, results_folder(folder, config)):
        layout = Layout(results)
        journals = sorted(layout.search("*").parent.glob(f"*/{JOURNAL}"))
        states = [state(journal.parent) for journal in journals if journal.is_file()]
        if layout.diagnosis().is_dir():
            states.append(_describe_diagnosis(layout, now))
        if states:
            return states
        if (results / "logs").is_dir():
            return ["Nothing has trained yet. The data's stages come first."]
    remedy = "Name a project or its results folder, once a run has started."
    raise InputError(folder.absolute(), "holds no search and no diagnosis", remedy)


def watch_command(arguments: argparse.Namespace) -> None:
    """Print the state of each search and of the diagnosis. It only reads, so a run is safe."""
    print("\n".join(_states(arguments.folder, time.time(), arguments.tensorboard)))


def _add_fix_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", default=".", metavar="DIR", help="the project (default: this folder)")
    add("--configfile", nargs="+", default=[], metavar="FILE", help="over DIR/config.yaml")
    add("-c", "--cores", type=lambda text: None if text == "all" else int(text), metavar="N")
    add("--audit-only", action="store_true", help="skip the diagnosis, which finds harmful steps")
    add("--variant", metavar="NAME", help="the variant whose gain is measured")
    add("--snakemake", default="", metavar="OPTIONS", help="as in --snakemake='--profile slurm'")


def _lines(summary: FixSummary) -> list[str]:
    lines = ["", "Mended:" if summary.applied else "Nothing was mended."]
    for number, done in enumerate(summary.applied, start=1):
        lines.append(f"{number}. {done.kind}. {done.summary} {done.change}")
    to_do = [left for left in summary.left if left.why != MINOR]
    if to_do:
        lines += ["", "Left:"]
    for number, left in enumerate(to_do, start=1):
        lines.append(f"{number}. {left.kind}, as {left.why}. {left.summary} {left.remedy}")
    minor = dict.fromkeys(left.kind for left in summary.left if left.why == MINOR)
    if minor:
        lines.append(f"Minor, and left alone: {', '.join(minor)}.")
    return [*lines, "", *(describe_gain(name, gain) for name, gain in summary.variants.items())]


def fix_command(arguments: argparse.Namespace) -> None:
    """Mend what the findings can, in a copy of the config and the table, and measure the gain."""
    from delemera.mending.fix import mend_project

    summary, output = mend_project(
        arguments.folder,
        arguments.configfile,
        arguments.cores,
        arguments.audit_only,
        arguments.variant,
        shlex.split(arguments.snakemake),
    )
    for line in _lines(summary):
        print(textwrap.fill(line, 100, subsequent_indent="   "))
    print(f"Details: {Path(arguments.folder) / output / 'report.html'}")
    if summary.applied:
        config = shlex.quote(str(output / "config.yaml"))
        print(f"To use it, in the project's folder: delemera run --configfile {config}")


COMMANDS = (
    ("init", _add_init_arguments, init_command),
    ("run", _add_run_arguments, run_command),
    ("watch", _add_watch_arguments, watch_command),
    ("fix", _add_fix_arguments, fix_command),
)
