"""inputs.csv: the SHA-256 of each file that a run read."""

import hashlib
from pathlib import Path

from delemera.core.files import Record, write_table
from delemera.inputs.sources import is_file, with_sidecars


def _row(path: str) -> Record:
    if not is_file(path):
        return {"path": path}
    with Path(path).open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
        return {"path": path, "bytes": stream.tell(), "sha256": checksum}


def write_checksums(output: Path, files: list[str]) -> None:
    """A file that is absent is listed without a checksum."""
    write_table(output, ("path", "bytes", "sha256"), map(_row, sorted(set(with_sidecars(files)))))
