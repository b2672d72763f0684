"""Writes that leave either the whole file or none, and versioned JSON records."""

import csv
import fcntl
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from delemera.core.errors import DelemeraError, InputError

logger = logging.getLogger(__name__)

FilePath = str | os.PathLike[str]
# A JSON object on its way to or from a file.
Record = dict[str, Any]
# A line of a table, by column.
Cell = str | int | float | bool | None
Row = dict[str, Cell]


def paths_of(files: FilePath | Sequence[FilePath] | None) -> list[str]:
    """List one path, several or none, as text."""
    many = [files] if isinstance(files, str | os.PathLike) else files or []
    return [os.fspath(path) for path in many]


def path_text(path: FilePath | None) -> str | None:
    """Give a path as text, or None for None."""
    return None if path is None else os.fspath(path)


def is_same_file(first: FilePath, second: FilePath) -> bool:
    """Tell whether two paths lead to one place, which need not exist."""
    return os.path.realpath(first) == os.path.realpath(second)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as stream:
                os.fsync(stream.fileno())


@contextmanager
def _reserved(output: Path, ending: str) -> Iterator[Path]:
    """Yield a hidden name beside `output`, once no other process is using it.

    The `filelock` package would leave its lock file among the user's outputs.
    """
    hidden = output.with_name(f".{output.name}.{ending}")
    lock = hidden.with_name(f"{hidden.name}.lock")
    output.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with lock.open("a") as held:
            try:
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                logger.info("Waiting for another command that is writing %s.", output)
                fcntl.flock(held, fcntl.LOCK_EX)
            except OSError:
                pass  # Some parallel file systems have no locks.
            # The one before removes the file as it leaves.
            if os.fstat(held.fileno()).st_nlink:
                try:
                    yield hidden
                finally:
                    lock.unlink(missing_ok=True)
                return


@contextmanager
def _beside(output: Path, ending: str) -> Iterator[Path]:
    # The name is fixed, so the next attempt clears what a killed one left.
    with _reserved(output, ending) as hidden:
        _remove(hidden)
        try:
            yield hidden
        finally:
            _remove(hidden)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a name to write a file, link or folder to. It becomes `path` on success."""
    with _beside(path, "partial") as partial:
        yield partial
        if not partial.is_symlink():
            _sync(partial)
        with _beside(path, "old") as old:
            if path.is_dir() and not path.is_symlink():
                path.rename(old)
            partial.replace(path)


@contextmanager
def scratch_folder(output: Path) -> Iterator[Path]:
    """Yield a temporary folder on the output's disk, since /tmp on a cluster is often memory."""
    with _beside(output, "scratch") as folder:
        folder.mkdir()
        yield folder


@contextmanager
def resumable_folder(output: Path) -> Iterator[Path]:
    """Yield a name for a scratch folder that stopped or failed work leaves for the next attempt."""
    with _reserved(output, "tiles") as folder:
        try:
            yield folder
        except InputError:
            # Other input will make other tiles.
            _remove(folder)
            raise
        _remove(folder)


def keep_only(folder: Path) -> None:
    """Make this folder, if need be, the only thing in its parent."""
    folder.mkdir(parents=True, exist_ok=True)
    for other in folder.parent.iterdir():
        if other != folder:
            _remove(other)


def write_text(path: Path, text: str) -> None:
    """Write a whole UTF-8 file, or nothing."""
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_record(path: Path, record: Mapping[str, Any], version: int = 1) -> None:
    """Write a JSON object, with its format version. NaN is refused."""
    write_text(path, json.dumps({"format": version, **record}, indent=2, allow_nan=False) + "\n")


def read_record(
    path: Path, version: int = 1, remedy: str = "Run the stage that writes it."
) -> Record:
    """Read a JSON object whose format is at most `version`. `remedy` ends any error's message."""
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise DelemeraError(f"{path}: cannot be read ({error}). {remedy}") from error
    if not isinstance(record, dict):
        raise DelemeraError(f"{path}: is damaged (it holds no JSON object). {remedy}")
    require_format(path, record.pop("format", None), version)
    return record


def require_format(path: Path, stored: object, newest: int) -> None:
    """Raise unless a file's format version is one that this release reads."""
    if not isinstance(stored, int):
        raise DelemeraError(f"{path}: has no format version, so delemera did not write it.")
    if stored > newest:
        raise DelemeraError(
            f"{path}: has format {stored}, and this release reads up to {newest}. Upgrade delemera."
        )


def _as_text(value: object) -> object:
    """Keep a spreadsheet from running a user's text as a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write rows as CSV. A missing cell is left empty."""
    with atomic(path) as partial, partial.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)


def read_table(path: Path) -> list[dict[str, str]]:
    """Read what `write_table` wrote. Text that looks like a formula keeps its apostrophe."""
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))
