"""What `delemera run` shows in place of Snakemake's log: a line for each stage."""

import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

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
    began: float | None = None


class StageProgress:
    """`rules` has an entry for each job that will run."""

    def __init__(self, rules: Iterable[str], layout: Layout) -> None:
        counts = Counter(STAGE_OF.get(rule) for rule in rules if rule not in _EARLY)
        self._stages = {name: _Stage(name, counts[name]) for name in STAGES if counts[name]}
        self._layout = layout
        self._stopped = threading.Event()
        self._line = tqdm(bar_format="{desc}", leave=False, disable=None, dynamic_ncols=True)

    def _stage(self, rule: str) -> _Stage | None:
        return None if rule in _EARLY else self._stages.get(STAGE_OF.get(rule, ""))

    def start(self, rule: str) -> None:
        stage = self._stage(rule)
        if stage and stage.began is None:
            stage.began = time.time()

    def finish(self, rule: str) -> None:
        self.start(rule)
        stage = self._stage(rule)
        if stage and stage.began is not None:
            stage.done += 1
            if stage.done == stage.jobs:
                took = describe_duration(time.time() - stage.began)
                tqdm.write(f"{stage.name}: done in {took}", sys.stderr)

    def _own_estimate(self, stage: _Stage, since: float) -> tuple[str, float] | None:
        """The long jobs keep a status file: how far they are, and when they will end."""

        def is_fresh(path: Path) -> bool:
            return path.exists() and path.stat().st_mtime >= since

        if stage.name == "diagnose":
            path = self._layout.diagnosis() / STATUS
            if is_fresh(path):
                status = load(Status, path)
                return f"{status.done} of {status.total} trainings and checks", status.ends or 0
        elif stage.name == "search":
            paths = list(filter(is_fresh, self._layout.search("*").parent.glob(f"*/{STATUS}")))
            ends = [(load(Status, path).ends or 0, path.parent.name) for path in paths]
            if ends and (last := max(ends))[0] > time.time():
                each = (last[0] - since) / len(paths)
                words = f"{last[1]}, {len(paths)} of {stage.jobs}"
                return words, last[0] + each * (stage.jobs - len(paths))
        return None

    def describe(self) -> str:
        """The first stage that is under way."""
        for stage in self._stages.values():
            if stage.began is None or stage.done == stage.jobs:
                continue
            now = time.time()
            words = f"{stage.done} of {stage.jobs} jobs"
            ends = stage.began + (now - stage.began) * stage.jobs / stage.done if stage.done else 0
            with suppress(OSError, DelemeraError):  # A job may remove its status at any time.
                words, ends = self._own_estimate(stage, stage.began) or (words, ends)
            left = f", about {describe_duration(ends - now)} left" if ends > now else ""
            return f"{stage.name}: {words}, {describe_duration(now - stage.began)} so far{left}"
        return "waiting for jobs to start"

    def show(self) -> None:
        """Until `stop`. A file or a pipe gets a line a minute."""

        def repeat() -> None:
            while not self._stopped.wait(_FILE_SECONDS if is_file else _TERMINAL_SECONDS):
                if is_file:
                    print(self.describe(), file=sys.stderr, flush=True)
                else:
                    self._line.set_description_str(self.describe())

        is_file = self._line.disable
        threading.Thread(target=repeat, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._line.close()


class BriefTerminal(logging.Handler):
    """Snakemake's account of each job goes only to its log file, and moves the stages' lines.

    It reads the events that Snakemake documents for its logger plugins.
    """

    def __init__(self, snakemake_logger: logging.Logger, layout: Layout) -> None:
        super().__init__()
        self._layout = layout
        self._planned: Mapping[str, int] = {}
        self._rules: dict[int, str] = {}
        self._progress: StageProgress | None = None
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
        return self._progress is None and is_plain

    def start(self) -> None:
        self._progress = StageProgress(Counter(self._planned).elements(), self._layout)
        self._progress.show()

    def emit(self, record: logging.LogRecord) -> None:
        details = vars(record)
        event = details.get("event")
        if event == "run_info":
            self._planned = details["stats"]
        elif event == "job_info" and self._progress:
            self._rules[details["jobid"]] = details["rule_name"]
            self._progress.start(details["rule_name"])
        elif event == "job_finished" and self._progress:
            self._progress.finish(self._rules.get(details["job_id"], ""))

    def stop(self) -> None:
        if self._progress:
            self._progress.stop()
