"""A copy of the chips on a node's own disk, made once for all of the node's workers."""

import fcntl
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TextIO

from delemera.core.files import atomic

logger = logging.getLogger(__name__)


@cache
def staged(store: str, node_folder: str) -> str:
    """Copy the store to the node's disk, and give the copy's path, or `store` if that fails."""
    folder = Path(os.path.expandvars(node_folder))
    copy = folder / Path(store).name
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not copy.exists():
                with atomic(copy) as partial:
                    shutil.copytree(store, partial)
    except OSError as error:
        logger.warning("Reading chips from %s, as they cannot be staged: %s", store, error)
        return store
    return str(copy)


@contextmanager
def using_node_folder(node_folder: str | None) -> Iterator[None]:
    """Hold the node's folder for one worker. The last to leave removes the staged chips."""
    folder = Path(os.path.expandvars(node_folder or ""))
    with ExitStack() as stack:
        if node_folder:
            with suppress(OSError):
                folder.mkdir(mode=0o700, exist_ok=True)
                users = stack.enter_context((folder / "users").open("w"))
                fcntl.flock(users, fcntl.LOCK_SH)
                stack.callback(_remove_if_last, users, folder)
        yield


def _remove_if_last(users: TextIO, folder: Path) -> None:
    with suppress(OSError):
        fcntl.flock(users, fcntl.LOCK_UN)
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)
