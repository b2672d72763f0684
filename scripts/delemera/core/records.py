"""Dataclasses to and from versioned JSON files, and the digests that name results."""

import hashlib
import json
import os
from collections.abc import Hashable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from delemera.core.errors import DelemeraError
from delemera.core.files import read_record, write_record

if TYPE_CHECKING:
    from _typeshed import DataclassInstance
    from pydantic import TypeAdapter

T = TypeVar("T")


@cache
def _adapter(kind: Any) -> "TypeAdapter[Any]":
    # Imported here, so that per-scene jobs can save records without paying for it.
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def parse(kind: type[T], content: object) -> T:
    """Validate JSON values as a `kind`. Unknown fields are ignored; a misfit raises ValueError."""
    parsed: T = _adapter(cast(Hashable, kind)).validate_python(content)
    return parsed


def as_json(record: "DataclassInstance") -> dict[str, Any]:
    """Give what `save` would write, with lists in place of tuples."""
    content: dict[str, Any] = json.loads(json.dumps(asdict(record)))
    return content


def save(path: Path, record: "DataclassInstance", version: int = 1) -> None:
    """Write a dataclass as a JSON record of this format version."""
    write_record(path, asdict(record), version)


def load(
    kind: type[T], path: Path, version: int = 1, remedy: str = "Run the stage that writes it."
) -> T:
    """Read a JSON record as a `kind`. `version` and `remedy` are as for `read_record`."""
    from pydantic import ValidationError

    try:
        return parse(kind, read_record(path, version, remedy))
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise DelemeraError(f"{path}: is damaged (`{field}`: {first['msg']}). {remedy}") from error


def digest(value: object) -> str:
    """Hash JSON values to 16 hex digits, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_stamps(files: list[str]) -> str:
    """Hash files' sizes and times. Unlike Snakemake, this notices a file that became older."""
    statuses = [(file, Path(file).stat()) for file in files if os.access(file, os.R_OK)]
    return digest([(file, status.st_size, status.st_mtime_ns) for file, status in statuses])
