"""What every entry script shares: a log, and plain messages for failures a user can mend."""

import errno
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from delemera.errors import DelemeraError

logger = logging.getLogger("delemera")


@contextmanager
def logged(log: str | Path | None, terminal_level: int = logging.ERROR) -> Iterator[None]:
    terminal = logging.StreamHandler()
    terminal.setLevel(terminal_level)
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
