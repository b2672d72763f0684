"""Every use of Snakemake's internals. pyproject.toml caps its version for this module's sake.

Before raising that cap, run tests/workflow, which holds each patch to the real Snakemake.
"""

import fcntl
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import snakemake.workflow
from snakemake.jobs import Job
from snakemake.logging import logger
from snakemake.persistence import NO_PARAMS_CHANGE, ParamsChange, PersistenceBase

from delemera.core.layout import Layout
from delemera.core.stages import VERSIONS
from delemera.workflow.stage_progress import StageProgress
from delemera.workflow.stamps import Stamp, StampBook, changed_params, sizes_and_times

_DEFAULT_JOBS, _DEFAULT_SECONDS = 100, 1


def keep_angle_brackets(workflow: Any) -> None:
    """Snakemake would take `<word>` in a user's path for one of its path variables. We use none."""
    workflow.pathvars.apply = lambda path: path


def lift_default_rate_limit(scheduler: Any) -> None:
    """The default limit on job starts is never reached, and takes up to a core to enforce.

    With any limit, each pass of the scheduler arms a timer for another pass, and each finished job
    starts one more such chain. After a few hundred jobs it never rests. No flag lifts the limit.
    A user's own `--max-jobs-per-timespan` stays.
    """
    limiter = getattr(scheduler, "job_rate_limiter", None)
    if limiter and (limiter.max_jobs, limiter.timespan) == (_DEFAULT_JOBS, _DEFAULT_SECONDS):
        scheduler.job_rate_limiter = None


def clear_stale_locks(snakemake_folder: Path) -> TextIO | None:
    """Snakemake's locks outlive a killed run. Without this, the same command could not resume.

    Keep the returned file open: it tells other runs here that this one is alive.
    """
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


def current_results(workflow: Any) -> set[Path]:
    """What this run has made, or has found up to date."""
    dag = workflow.dag
    done = (job for job in dag.jobs if dag.finished(job) or not dag.needrun(job))
    return {Path(file) for job in done for file in job.output}


def before_planning(workflow: Any, action: Callable[[], None]) -> None:
    """For runs and dry runs, and not for `--unlock` and the like. `onstart` would be too late."""
    execute = workflow.execute

    def act_and_execute(**options: Any) -> Any:
        action()
        return execute(**options)

    workflow.execute = act_and_execute


def _is_stage(job: Any) -> bool:
    """A user's own rules are left to Snakemake."""
    return job.rule.name in VERSIONS


def _tracked_params(job: Any) -> dict[str, object]:
    """As in Snakemake, a function of `input`, `output`, `threads` or `resources` is not tracked."""
    declared, values = job.rule.params._allitems(), job.params
    return {
        name or str(index): values[index]
        for index, (name, item) in enumerate(declared)
        if not job.rule._is_deriving_function(item)
    }


class _NamedChange(ParamsChange):
    """Snakemake would print the values, and one may be a list of every scene."""

    def __str__(self) -> str:
        return ", ".join(sorted(self.only_new))


class _StampedPersistence(PersistenceBase):
    """Answers Snakemake's questions on our stages from their stamps, not from `.snakemake`."""

    book: StampBook

    def _name(self, job: Any) -> str:
        return self.book.name_of(job.output[0])

    def _stamp(self, job: Any) -> Stamp | None:
        stamp = self.book.get(self._name(job)) if _is_stage(job) else None
        return stamp if stamp and stamp.finished else None

    def _earlier(self, job: Any) -> list[str]:
        return [self._name(other) for other in self.dag.dependencies[job] if _is_stage(other)]

    def _outside_files(self, job: Any) -> dict[str, list[int] | None]:
        stages = filter(_is_stage, self.dag.dependencies[job])
        made = {file for other in stages for file in other.output}
        return sizes_and_times(str(file) for file in job.input if file not in made)

    def has_metadata(self, job: Any) -> bool:
        return _is_stage(job) or super().has_metadata(job)

    def has_outdated_metadata(self, job: Any) -> bool:
        return not _is_stage(job) and super().has_outdated_metadata(job)

    def _software_stack_changed(self, job: Any, file: Any = None) -> bool:
        return not _is_stage(job) and super()._software_stack_changed(job, file)

    def _code_changed(self, job: Any, file: Any = None) -> bool:
        if not _is_stage(job):
            return super()._code_changed(job, file)
        stamp, rule = self._stamp(job), job.rule.name
        return stamp is None or (stamp.rule, stamp.version) != (rule, VERSIONS[rule])

    def _input_changed(self, job: Any, file: Any = None) -> bool:
        if not _is_stage(job):
            return super()._input_changed(job, file)
        # Snakemake asks for each output, and the answer is the same.
        if not (stamp := self._stamp(job)) or file != job.output[0]:
            return False
        after = self.book.finish_times(self._earlier(job))
        return (stamp.after, stamp.files) != (after, self._outside_files(job))

    def params_changed(self, job: Any, file: Any = None) -> Any:
        if not _is_stage(job):
            return super().params_changed(job, file)
        stamp = self._stamp(job)
        if stamp and (names := changed_params(stamp.params, _tracked_params(job))):
            return _NamedChange(only_new=set(names), files=set(job.output))
        return NO_PARAMS_CHANGE

    def started(self, job: Any, external_jobid: str | None = None) -> None:
        if _is_stage(job):
            rule, params, files = job.rule.name, _tracked_params(job), self._outside_files(job)
            results = [self.book.name_of(file) for file in job.output]
            after = dict.fromkeys(self._earlier(job))
            stamp = Stamp(rule, VERSIONS[rule], results, params, files, after, external_jobid)
            self.book.start(self._name(job), stamp)
        super().started(job, external_jobid)

    def succeeded(self, job: Any) -> None:
        if _is_stage(job):
            self.book.finish(self._name(job), self._earlier(job))


def judge_by_stamps(book: StampBook) -> None:
    """Make stamps decide what reruns. Only the main process plans, so only it needs this."""
    for name in ("FilePersistence", "DbPersistence"):
        bases = (_StampedPersistence, getattr(snakemake.workflow, name))
        setattr(snakemake.workflow, name, type(name, bases, {"book": book}))
    postprocess, older_than_script = Job.postprocess, Job.outputs_older_than_script_or_notebook

    async def postprocess_and_stamp(job: Any, error: bool = False, **options: Any) -> None:
        # The persistence's own `finished` is called after a failure too.
        await postprocess(job, error=error, **options)
        if not error:
            job.dag.workflow.persistence.succeeded(job)

    async def older_than_a_users_script(job: Any) -> Any:
        # Installing delemera again would otherwise rerun every stage that has a `script`.
        if not _is_stage(job):
            async for output in older_than_script(job):
                yield output

    Job.postprocess = postprocess_and_stamp
    Job.outputs_older_than_script_or_notebook = older_than_a_users_script


class BriefTerminal(logging.Handler):
    """Snakemake's account of each job goes only to its log file, and moves the stages' lines."""

    def __init__(self) -> None:
        super().__init__()
        self._rules: dict[int, str] = {}
        self._progress: StageProgress | None = None
        for handler in logger.handlers:
            if handler.name == "DefaultStreamHandler":
                handler.addFilter(self._is_shown)

    def _is_shown(self, record: logging.LogRecord) -> bool:
        """Before any job runs, a plain message may be the whole answer: "Nothing to be done"."""
        is_plain = self._progress is None and not hasattr(record, "event")
        return is_plain or record.levelno >= logging.WARNING

    def start(self, workflow: Any, layout: Layout) -> None:
        self._rules = {job.jobid: job.rule.name for job in workflow.dag.needrun_jobs()}
        self._progress = StageProgress(self._rules.values(), layout)
        self._progress.show()
        logger.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        assert self._progress is not None
        if (event := getattr(record, "event", None)) == "job_info":
            self._progress.start(vars(record)["rule_name"])
        elif event == "job_finished":
            self._progress.finish(self._rules.get(vars(record)["job_id"], ""))

    def stop(self) -> None:
        if self._progress:
            self._progress.stop()
