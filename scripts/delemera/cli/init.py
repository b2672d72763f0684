"""Make a project folder: a config, a scene table and the cluster profiles. It replaces nothing."""

import argparse
import shlex
from pathlib import Path

from delemera.config.dataset import ChipSettings
from delemera.core.errors import InputError
from delemera.core.locations import WORKFLOW
from delemera.core.warnings import as_warning
from delemera.workflow.api import CONFIG

_TEMPLATES, _TABLE = Path(__file__).with_name("templates"), "scenes.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path)
    add(
        "--dsms",
        nargs="+",
        default=[],
        metavar="GLOB",
        help="the DSMs to list in the scene table. Their orthos and layers are paired by name",
    )
    add("--truth", metavar="PATH", help="their LiDAR: a file, a folder or a quoted glob")
    add(
        "--pairs",
        metavar="FOLDER",
        help="DSMs with ready-made error maps, in TIFF, PNG or NumPy. They are paired by name",
    )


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


def _config(chip_size: int) -> str:
    template, default = (_TEMPLATES / CONFIG).read_text(encoding="utf-8"), ChipSettings().size
    if chip_size == default:
        return template
    return template.replace(f"#chips:\n#  size: {default}\n", f"chips:\n  size: {chip_size}\n")


def _contents(table: str, chip_size: int) -> dict[str, str | Path]:
    contents: dict[str, str | Path] = {
        _TABLE: table,
        CONFIG: _config(chip_size),
        "Snakefile": (_TEMPLATES / "Snakefile").read_text(encoding="utf-8"),
    }
    for profile in sorted(WORKFLOW.glob("profiles/*/config.yaml")):
        name = profile.parent.name
        contents[f"profiles/{name}/config.yaml"] = profile.read_text(encoding="utf-8")
        if name != "default":
            contents[name] = Path("profiles", name)
    return contents


def _write(folder: Path, contents: dict[str, str | Path]) -> list[str]:
    """Returns the names that were there already."""
    try:
        kept = [name for name, content in contents.items() if not _create(folder / name, content)]
    except OSError as error:
        cause = f"cannot be written ({error.strerror})"
        raise InputError(error.filename or folder, cause, "Choose another folder.") from error
    print(f"Wrote {len(contents) - len(kept)} files and links in {folder}.")
    if kept:
        print(f"Kept as they were: {', '.join(kept)}. Remove one to have it written again.")
    return kept


def main(arguments: argparse.Namespace) -> None:
    # The other commands need not wait for GDAL.
    from delemera.audit.check.forecast import describe_forecast
    from delemera.cli.first_look import propose_chips, unpair_misfits
    from delemera.cli.first_pairs import add_pairs, pair_chip_size
    from delemera.cli.first_table import make_first_table

    folder, table = arguments.folder, make_first_table(arguments.dsms, arguments.truth)
    unpair_misfits(table)
    chips = propose_chips(table)
    if arguments.pairs:
        add_pairs(table, arguments.pairs)
    size = chips.size if chips else pair_chip_size(table) or ChipSettings().size
    kept = _write(folder, _contents(table.text(folder), size))
    can_train = arguments.pairs or any("truth" in row for row in table.rows.values())
    if table.rows and _TABLE in kept:
        print(as_warning(f"the DSMs were not added to the {_TABLE} that is there."))
    elif table.rows:
        print(*table.summary(), sep="\n")
        if chips:
            setting = "suits this ground" if CONFIG in kept else "was chosen to suit this ground"
            print(f"A `chips.size` of {size} {setting}.")
            if can_train and len(chips.chips) == len(table.rows):
                print(describe_forecast(chips))
        elif arguments.pairs:
            print(f"A `chips.size` of {size} suits these pairs.")
    if table.rows and not can_train:
        rated = shlex.quote(str(folder / _TABLE))
        print(f"With no truth, a saved model can rate them: delemera rate MODEL {rated} -o ratings")
    todo = "Look over" if can_train else "To train, fill in"
    print(
        f"{todo} {folder / _TABLE}, and see {folder / CONFIG} for the settings. Then:\n"
        f"  cd {shlex.quote(str(folder))}\n  delemera run check\n"
        "  delemera run --quick   # or, for a search and a model: delemera run"
    )
