"""What `delemera run` shows in place of Snakemake's log: a line for each stage."""

import logging
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from delemera.core.errors import DelemeraError
from delemera.core.layout import Layout
from delemera.core.progress import STATUS, Status, describe_duration
from delemera.core.records import load
from delemera.workflow.stages import STAGE_OF, STAGES

# These run early, long before the rest of their stage.
_EARLY = ("checksum_inputs", "register_dsms")
_TERMINAL_SECONDS = 1
_FILE_SECONDS = 60


@dataclass
class _Stage:
    name: str
    jobs: int
    done: int = 0
    began: float = 0


def _own_estimate(layout: Layout, stage: _Stage) -> tuple[str, float] | None:
    """The long jobs keep a status file: how far they are, and when they will end."""

    def is_fresh(path: Path) -> bool:
        return path.exists() and path.stat().st_mtime >= stage.began

    if stage.name == "diagnose":
        path = layout.diagnosis() / STATUS
        if is_fresh(path):
            status = load(Status, path)
            return f"{status.done} of {status.total} trainings and checks", status.ends or 0
    elif stage.name == "search":
        paths = list(filter(is_fresh, layout.search("*").parent.glob(f"*/{STATUS}")))
        ends = [(load(Status, path).ends or 0, path.parent.name) for path in paths]
        if ends and (last := max(ends))[0] > time.time():
            each = (last[0] - stage.began) / len(paths)
            words = f"{last[1]}, {len(paths)} of {stage.jobs}"
            return words, last[0] + each * (stage.jobs - len(paths))
    return None


class BriefTerminal(logging.Handler):
    """Snakemake's account of each job goes only to its log file, and moves the stages' lines.

    It reads the events that Snakemake documents for its logger plugins.
    """

    def __init__(self, snakemake_logger: logging.Logger, layout: Layout) -> None:
        super().__init__()
        self._layout = layout
        self._planned: Mapping[str, int] = {}
        self._stages: dict[str, _Stage] = {}
        self._stage_of_job: dict[int, _Stage] = {}
        self._line: tqdm[NoReturn] | None = None
        self._stopped = threading.Event()
        for handler in snakemake_logger.handlers:
            is_stream = isinstance(handler, logging.StreamHandler)
            if is_stream and not isinstance(handler, logging.FileHandler):
                handler.addFilter(self._is_shown)
        snakemake_logger.addHandler(self)

    def _is_shown(self, record: logging.LogRecord) -> bool:
        """Before any job runs, a plain message may be the whole answer: "Nothing to be done"."""
        if record.levelno >= logging.WARNING:
            return True
        # Stamps stand in for the metadata that Snakemake may miss.
        is_plain = not hasattr(record, "event") and "provenance/metadata" not in record.getMessage()
        return self._line is None and is_plain

    def start(self) -> None:
        """Show the progress of the planned jobs, until `stop`."""
        for name, rules in STAGES.items():
            jobs = sum(self._planned.get(rule, 0) for rule in rules if rule not in _EARLY)
            if jobs:
                self._stages[name] = _Stage(name, jobs)
        self._line = tqdm(bar_format="{desc}", leave=False, disable=None, dynamic_ncols=True)
        threading.Thread(target=self._show, args=[self._line], daemon=True).start()

    def stop(self) -> None:
        """Clear the line of progress."""
        self._stopped.set()
        if self._line is not None:
            self._line.close()

    def emit(self, record: logging.LogRecord) -> None:
        """Follow the plan, and each job's start and end."""
        details = vars(record)
        event = details.get("event")
        if event == "run_info":
            self._planned = details["stats"]
        elif event == "job_info" and details["rule_name"] not in _EARLY:
            if stage := self._stages.get(STAGE_OF.get(details["rule_name"], "")):
                self._stage_of_job[details["jobid"]] = stage
                stage.began = stage.began or time.time()
        elif event == "job_finished" and (stage := self._stage_of_job.get(details["job_id"])):
            stage.done += 1
            if stage.done == stage.jobs:
                took = describe_duration(time.time() - stage.began)
                tqdm.write(f"{stage.name}: done in {took}", sys.stderr)

    def _show(self, line: "tqdm[NoReturn]") -> None:
        is_file = line.disable
        while not self._stopped.wait(_FILE_SECONDS if is_file else _TERMINAL_SECONDS):
            if is_file:
                print(self._describe(), file=sys.stderr, flush=True)
            else:
                line.set_description_str(self._describe())

    def _describe(self) -> str:
        """The first stage that is under way."""
        for stage in self._stages.values():
            if not stage.began or stage.done == stage.jobs:
                continue
            now = time.time()
            words = f"{stage.done} of {stage.jobs} jobs"
            ends = stage.began + (now - stage.began) * stage.jobs / stage.done if stage.done else 0
            with suppress(OSError, DelemeraError):  # A job may remove its status at any time.
                words, ends = _own_estimate(self._layout, stage) or (words, ends)
            left = f", about {describe_duration(ends - now)} left" if ends > now else ""
            return f"{stage.name}: {words}, {describe_duration(now - stage.began)} so far{left}"
        return "waiting for jobs to start"
