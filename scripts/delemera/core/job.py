"""What every entry script shares: a log, and plain messages for failures a user can mend."""

import ctypes
import errno
import gc
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from delemera.core.errors import DelemeraError

logger = logging.getLogger("delemera")
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # As in malloc.h.
# Set by `delemera run`, whose one line for each stage stands for all of its jobs.
BRIEF = "DELEMERA_BRIEF"


def is_brief() -> bool:
    return BRIEF in os.environ


def _report_all_but_interrupts(kind: type[BaseException], *details: Any) -> None:
    if not issubclass(kind, KeyboardInterrupt):
        sys.__excepthook__(kind, *details)


# On import, because a short job spends most of its time on the imports that follow this one.
sys.excepthook = _report_all_but_interrupts


@contextmanager
def logged(log: str | Path | None, terminal_level: int = logging.ERROR) -> Iterator[None]:
    terminal = logging.StreamHandler()
    terminal.setLevel(max(terminal_level, logging.WARNING) if is_brief() else terminal_level)
    logger.addHandler(terminal)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if log is not None:
        file = logging.FileHandler(log, mode="w", encoding="utf-8")
        file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(file)
    try:
        yield
    except DelemeraError as error:
        logger.error("\nError: %s\n", error)
        sys.exit(1)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            logger.error("\nError: %s. Free some space and run the same command again.\n", error)
        else:
            logger.exception("This is a fault in delemera. Please report it with this log.")
        sys.exit(1)


def run_rule(main: Callable[[Any], None], script_globals: dict[str, Any]) -> None:
    """Call `main` with the job that Snakemake puts among a script's globals."""
    if "snakemake" not in script_globals:
        sys.exit("This script is one rule's entry. Run its target with snakemake.")
    job = script_globals["snakemake"]
    with logged(job.log[0]):
        main(job)


def _keep_freed_memory() -> None:
    """glibc returns each large array to the kernel, and then pays a fault for each page again."""
    if tune := getattr(ctypes.CDLL(None), "mallopt", None):
        tune(_MMAP_THRESHOLD, 2**25)
        tune(_TRIM_THRESHOLD, 2**27)


def run_command(main: Callable[..., object]) -> None:
    """For the short rules that run by the thousand, where importing Snakemake would show.

    The arguments are the log, and JSON objects of `main`'s keywords.
    """
    if len(sys.argv) < 3:
        sys.exit("This script is one rule's entry. Run its target with snakemake.")
    _, log, *orders = sys.argv
    _keep_freed_memory()
    gc.freeze()  # The collector would otherwise walk every imported module as Python exits.
    with logged(log):
        main(**{key: value for order in orders for key, value in json.loads(order).items()})
