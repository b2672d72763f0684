"""Telling a machine's failure from a file's. Only a file's may be recorded as a skip."""

import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path

from delemera.core.errors import DelemeraError, InputError

_MACHINES_CODES = (
    errno.ENOMEM,
    errno.EMFILE,
    errno.ENFILE,
    errno.EIO,
    errno.ESTALE,
    errno.EAGAIN,
    errno.ETIMEDOUT,
)
# GDAL, libtiff and the LAZ decoder pass on only words, and no error number.
_MACHINES_WORDS = re.compile(
    r"(out of|not enough|insufficient) memory|(cannot|unable to|failed to) allocate|bad_alloc"
    r"|allocation (error|fail)|no space (for|to)|MemoryError|"
    + "|".join(re.escape(os.strerror(code)) for code in _MACHINES_CODES),
    re.IGNORECASE,
)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def first_cause(error: BaseException) -> str:
    """Give the message of an error's cause, since rasterio's own only points to GDAL's."""
    return str(error.__cause__ or error)


def require_sound_machine(path: str | Path, error: BaseException) -> None:
    """Fail the job, so that it can be retried, if `error` came from memory or the file system."""
    for cause in _causes(error):
        words = f"{type(cause).__name__} {cause}".replace(str(path), "")
        if _MACHINES_WORDS.search(words.replace(Path(path).name, "")):
            raise DelemeraError(
                f"{path}: the machine failed while working on it ({str(cause) or 'no memory'}). "
                "Run the same command again, and give the job more memory if it ran out."
            ) from error


def unreadable(
    path: str | Path, error: BaseException, cause: str, remedy: str = "Copy or export it again."
) -> InputError:
    """Make the error for a file that cannot be read, or raise if the machine is at fault."""
    require_sound_machine(path, error)
    try:
        # Decoders take a disk's error for the end of the file. A plain read tells them apart.
        with Path(path).open("rb") as stream:
            while stream.read(2**20):
                pass
    except OSError as failure:
        require_sound_machine(path, failure)
    return InputError(path, cause, remedy)
