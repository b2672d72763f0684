"""Short digests of settings and files, which name results and decide what is out of date."""

import hashlib
import json
import os
from pathlib import Path


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_stamps(files: list[str]) -> str:
    """Changes with a file's size or time, even to an older time, which Snakemake would miss."""
    statuses = [(file, Path(file).stat()) for file in files if os.access(file, os.R_OK)]
    return digest([(file, status.st_size, status.st_mtime_ns) for file, status in statuses])
