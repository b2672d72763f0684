"""Snakemake's locks outlive a killed run. Without this, the same command could not resume."""

import fcntl
from contextlib import suppress
from pathlib import Path
from typing import TextIO


def clear_stale_locks(snakemake_folder: Path) -> TextIO | None:
    """Keep the returned file open: it tells other runs here that this one is alive."""
    try:
        snakemake_folder.mkdir(exist_ok=True)
        alive = (snakemake_folder / "delemera.alive").open("a+")
    except OSError:
        return None
    with suppress(OSError):
        fcntl.lockf(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for lock in (snakemake_folder / "locks").glob("*.lock"):
            lock.unlink()
    with suppress(OSError):
        fcntl.lockf(alive, fcntl.LOCK_SH)
    return alive
