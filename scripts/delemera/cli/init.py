"""Make a project folder: a config, a scene table and the cluster profiles. It replaces nothing."""

import argparse
import csv
import glob
import io
import os
import re
import shlex
from pathlib import Path

from delemera.cli.run import CONFIG
from delemera.core.errors import InputError
from delemera.core.locations import WORKFLOW
from delemera.inputs.sources import RASTER_SUFFIXES, find_tiles, is_file

_TEMPLATES, _TABLE = Path(__file__).with_name("templates"), "scenes.csv"
_COLUMNS = ("id", "dsm", "truth", "left", "right", "water")
_ID_BYTES = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path)
    add("--dsms", nargs="+", default=[], metavar="GLOB", help="the DSMs to list in the scene table")
    add("--truth", metavar="PATH", help="their LiDAR: a file, a folder or a quoted glob")


def _find_dsms(patterns: list[str]) -> list[Path]:
    found: list[str] = []
    for pattern in map(os.path.expanduser, patterns):
        matches = filter(is_file, sorted(glob.glob(pattern, recursive=True)))  # noqa: PTH207
        files = [pattern] if is_file(pattern) else list(matches)
        if not files:
            raise InputError(pattern, "matches no file", "Write it like --dsms 'dsm/*.tif'.")
        found += files
    paths = list(dict.fromkeys(Path(file).absolute() for file in found))
    # A glob such as dsm/* also matches the rasters' sidecars.
    return [path for path in paths if path.suffix.lower() in RASTER_SUFFIXES] or paths


def _scene_ids(dsms: list[Path]) -> list[str]:
    """The files' names, or where two share one, their paths below the folder that holds all."""
    names = [dsm.stem for dsm in dsms]
    if len(set(names)) < len(names):
        top = os.path.commonpath([dsm.parent for dsm in dsms])
        names = [str(dsm.relative_to(top).with_suffix("")) for dsm in dsms]
    ids: dict[str, str] = {}
    for name in names:
        short = name.encode(errors="ignore")[-_ID_BYTES:].decode(errors="ignore")
        unique = plain = re.sub(r"[^\w.-]+", "_", short).strip("._-") or "scene"
        number = 1
        while unique.casefold() in ids:
            unique = f"{plain}_{(number := number + 1)}"
        ids[unique.casefold()] = unique
    return list(ids.values())


def _cell(path: Path, folder: Path) -> str:
    """Relative inside the folder, so that it can move. `./` keeps a name from being a formula."""
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    if not path.is_relative_to(folder):
        return str(path)
    cell = str(path.relative_to(folder))
    return cell if cell[0].isalnum() else f"./{cell}"


def _scene_table(folder: Path, patterns: list[str], truth: str | None) -> str:
    dsms, truth_cell = _find_dsms(patterns), ""
    if truth is not None:
        if not dsms:
            raise InputError(truth, "is the truth of no DSM", "Give `--dsms` as well.")
        if not (tiles := find_tiles(truth := os.path.expanduser(truth))):  # noqa: PTH111
            cause = "no such file, and no cloud or raster matches it"
            raise InputError(truth, cause, "Correct `--truth`.")
        truth_cell, real_tiles = _cell(Path(truth), folder), {Path(t).resolve() for t in tiles}
        dsms = [dsm for dsm in dsms if dsm.resolve() not in real_tiles]
    table = csv.DictWriter(text := io.StringIO(), _COLUMNS, lineterminator="\n")
    table.writeheader()
    for name, dsm in zip(_scene_ids(dsms), dsms, strict=True):
        table.writerow({"id": name, "dsm": _cell(dsm, folder), "truth": truth_cell})
    return text.getvalue()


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


def _contents(table: str) -> dict[str, str | Path]:
    contents: dict[str, str | Path] = {_TABLE: table}
    for name in (CONFIG, "Snakefile"):
        contents[name] = (_TEMPLATES / name).read_text(encoding="utf-8")
    for profile in sorted(WORKFLOW.glob("profiles/*/config.yaml")):
        name = profile.parent.name
        contents[f"profiles/{name}/config.yaml"] = profile.read_text(encoding="utf-8")
        if name != "default":
            contents[name] = Path("profiles", name)
    return contents


def main(arguments: argparse.Namespace) -> None:
    folder = arguments.folder
    contents = _contents(_scene_table(folder, arguments.dsms, arguments.truth))
    try:
        kept = [name for name, content in contents.items() if not _create(folder / name, content)]
    except OSError as error:
        cause = f"cannot be written ({error.strerror})"
        raise InputError(error.filename or folder, cause, "Choose another folder.") from error
    print(f"Wrote {len(contents) - len(kept)} files and links in {folder}.")
    if kept:
        print(f"Kept as they were: {', '.join(kept)}. Remove one to have it written again.")
    if _TABLE in kept and arguments.dsms:
        print(f"Warning: the DSMs were not added to the {_TABLE} that is there.")
    todo = "Add any orthos to" if arguments.truth else "Fill in"
    print(
        f"{todo} {folder / _TABLE}, and look over {folder / CONFIG}. Then:\n"
        f"  cd {shlex.quote(str(folder))}\n  delemera run check\n  delemera run"
    )
