"""The copy of a project that `delemera fix` writes: what it was made from, and who changed it.

Users go on to work in the copy, so no edit of theirs may be overwritten. Nor may the copy be run as
if it were the project, once that has changed.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from delemera.core.errors import InputError
from delemera.core.files import write_text
from delemera.core.records import load, save

_RECORD = "copy.json"


@dataclass(frozen=True)
class _Copy:
    """Checksums by path. A file that is being replaced may have either of two."""

    written: dict[str, list[str]]
    sources: dict[str, str]


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read(folder: Path) -> _Copy:
    record = folder / _RECORD
    return load(_Copy, record, remedy="Delete it.") if record.exists() else _Copy({}, {})


def require_unedited(files: Iterable[Path]) -> None:
    """Raise if any of these files of a copy differs from what `fix` wrote."""
    for file in filter(Path.exists, files):
        if _checksum(file.read_bytes()) not in _read(file.parent).written.get(file.name, ()):
            raise InputError(
                file,
                "may hold your edits, which another `delemera fix` would overwrite",
                "Make them in the project's own config or table, and then remove this file.",
            )


def write_copy(contents: Mapping[Path, str], sources: Iterable[Path]) -> None:
    """Write a copy's files, all in one folder, with their checksums and those of its sources."""
    written = {}
    for file, text in contents.items():
        old = [file.read_bytes()] if file.exists() else []
        written[file.name] = list(map(_checksum, [text.encode(), *old]))
    made_from = {os.path.relpath(file): _checksum(file.read_bytes()) for file in sources}
    save(next(iter(contents)).with_name(_RECORD), _Copy(written, made_from))
    for file, text in contents.items():
        write_text(file, text)


def require_current(table: Path) -> None:
    """Raise if this scene table is a mended copy's, and its sources have changed since."""
    record = table.with_name(_RECORD)
    for name, checksum in _read(table.parent).sources.items() if table.parent.name == "fix" else ():
        if Path(name).is_file() and _checksum(Path(name).read_bytes()) != checksum:
            raise InputError(
                name,
                f"has changed since `delemera fix` copied it to {table.parent}",
                f"Run `delemera fix` again, or delete {record} to go on with the copy as it is.",
            )
