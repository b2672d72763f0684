"""What every entry script shares: its order, a log, a stamp, and plain messages for failures."""

import ctypes
import errno
import gc
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from delemera.core.errors import DelemeraError
from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.core.stamps import Recipe, Stamps

logger = logging.getLogger("delemera")
# Set by `delemera run`, whose one line for each stage stands for all of its jobs.
BRIEF = "DELEMERA_BRIEF"
# A rule calls its script with this, and the files of the config and of the job's order.
JOB_FLAG = "--job"


def is_brief() -> bool:
    """Tell whether this process should keep its progress off the terminal."""
    return BRIEF in os.environ


def _report_all_but_interrupts(kind: type[BaseException], *details: Any) -> None:
    if not issubclass(kind, KeyboardInterrupt):
        sys.__excepthook__(kind, *details)


# On import, because a short job spends most of its time on the imports that follow this one.
sys.excepthook = _report_all_but_interrupts


@contextmanager
def logged(log: str | Path | None, terminal_level: int = logging.ERROR) -> Iterator[None]:
    """Log to the terminal and to any file. On a failure, log a message and exit."""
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


def keep_freed_memory() -> None:
    """Stop glibc from returning each large array to the kernel, and faulting it in again."""
    tune = getattr(ctypes.CDLL(None), "mallopt", None)
    if tune:
        tune(-3, 2**25)  # M_MMAP_THRESHOLD
        tune(-1, 2**27)  # M_TRIM_THRESHOLD


@dataclass(frozen=True)
class RuleJob:
    """What a rule asks of its script. It has a recipe for each stage whose results it makes."""

    config: Record
    wildcards: dict[str, str]
    threads: int
    log: str
    recipes: list[Recipe]

    @property
    def recipe(self) -> Recipe | None:
        """The first recipe, if there is one."""
        return self.recipes[0] if self.recipes else None

    @property
    def layout(self) -> Layout:
        return Layout(Path(self.config["results"]))

    @property
    def params(self) -> Record:
        return self.recipe.params if self.recipe else {}

    @property
    def output(self) -> list[Path]:
        """The first recipe's results."""
        return [self.layout.root / name for name in self.recipe.results] if self.recipe else []

    def reads(self, result: Path) -> bool:
        """Tell whether this job depends on the job whose first result is `result`."""
        return self.recipe is not None and self.layout.name_of(result) in self.recipe.after


def is_rule_job() -> bool:
    """Tell whether a rule started this script."""
    return sys.argv[1:2] == [JOB_FLAG]


def run_rule(main: Callable[[RuleJob], object], terminal_level: int = logging.ERROR) -> None:
    """Run a script's `main` on the job that its rule wrote, with a log, and stamp the results.

    Scripts are started by `shell`, since Snakemake reruns a `script` that is newer than its
    results, as after each install.
    """
    if not is_rule_job():
        sys.exit("This script is one rule's entry. Run its target with snakemake.")
    config, order = (json.loads(Path(file).read_bytes()) for file in sys.argv[2:])
    recipes = [Recipe(**recipe) for recipe in order.pop("recipes")]
    job = RuleJob(config, recipes=recipes, **order)
    keep_freed_memory()
    gc.freeze()  # The collector would otherwise walk every imported module as Python exits.
    with logged(job.log, terminal_level), ExitStack() as stampings:
        for recipe in recipes:
            stampings.enter_context(Stamps(job.layout).stamping(recipe))
        main(job)
