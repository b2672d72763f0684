"""What made each result, kept under results/stamps so that it travels with the results."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from delemera.core.errors import DelemeraError
from delemera.core.files import Record, read_record
from delemera.core.layout import Layout
from delemera.core.text import name_some
from delemera.core.warnings import collecting_warnings

VERSIONS = {
    "generate_lidar": 2,
    "generate_stereo": 2,
    "check_inputs": 1,
    "check_code": 1,
    "grid_lidar": 4,
    "reproject_truth": 5,
    "align_truth": 3,
    "map_errors": 2,
    "gather_pairs": 2,
    "tabulate_scenes": 2,
    "cut_chips": 5,
    "derive_context": 4,
    "fit_normalization": 5,
    "run_search": 1,
    "audit_scenes": 6,
    "run_trials": 8,
    "run_folds": 2,
    "run_comparison": 2,
    "write_verdict": 9,
    "draw_figures": 6,
    "checksum_inputs": 1,
    "write_report": 5,
    "register_dsms": 1,
    "predict_scene": 5,
    "rate_dsms": 2,
    "fuse_dsms": 4,
    "assess_scene": 3,
    "write_accuracy": 3,
}

# Parts of `run_search`. A new version of births starts a new search beside the old one, and trains
# the diagnosis's trials again. A new version of the champion keeps both.
BIRTHS_VERSION = 3
CHAMPION_VERSION = 5
# Part of `run_trials`, whose own version measures only the champions again. A new one of this
# repeats all of the diagnosis's trainings.
TRIALS_VERSION = 5

# For each file, its size and its modification time in nanoseconds.
FileStates = dict[str, list[int] | None]


@dataclass(frozen=True)
class Recipe:
    """How a job makes its results. Results are named from the results folder.

    `files` are the inputs that no stage makes. `after` has the first result of each job whose
    results this one reads.
    """

    rule: str
    version: int
    results: list[str]
    params: Record
    files: list[str]
    after: list[str]


@dataclass(frozen=True)
class Stamp:
    """A recipe as it was carried out. `after` says when each earlier job had finished."""

    rule: str
    version: int
    results: list[str]
    params: Record
    files: FileStates
    after: dict[str, str | None]
    batch_job: str | None = None
    finished: str | None = None
    warnings: list[str] = field(default_factory=list)


def _size_and_time(file: str) -> list[int] | None:
    try:
        status = Path(file).stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


def file_states(files: Iterable[str]) -> FileStates:
    """Give each file's size and time, or None if it is missing."""
    return {file: _size_and_time(file) for file in files}


class Stamps:
    """Jobs' stamps, by the job's first result, such as `aligned/a.tif`. `get` reads each once."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.get = cache(self._read)

    def _read(self, name: str) -> Stamp | None:
        """Read a stamp. A damaged or unfinished one counts as none, so its job runs again."""
        try:
            stamp = Stamp(**read_record(self._layout.stamp(name)))
        except (DelemeraError, TypeError):
            return None
        return stamp if stamp.finished else None

    def finish_times(self, names: Iterable[str]) -> dict[str, str | None]:
        """Give the time that each result's job finished, or None if it has no stamp."""
        stamps = {name: self.get(name) for name in names}
        return {name: stamp.finished if stamp else None for name, stamp in stamps.items()}

    def why_out_of_date(self, recipe: Recipe) -> str | None:
        """Say why the results are not what this recipe would make today, or give None."""
        stamp = self.get(recipe.results[0])
        if stamp is None:
            return "it has no stamp"
        if (stamp.rule, stamp.version) != (recipe.rule, recipe.version):
            return "this release of delemera makes it differently"
        names = stamp.params | recipe.params
        # As text, where NaN equals itself.
        changed = [
            name
            for name in names
            if json.dumps(stamp.params.get(name)) != json.dumps(recipe.params.get(name))
        ]
        if stamp.files != file_states(recipe.files) or "stamps" in changed:
            return "an input file changed"
        if changed:
            return f"its {name_some([f'`{name}`' for name in changed])} changed"
        if stamp.after != self.finish_times(recipe.after):
            return "the results that it reads changed"
        return None

    @contextmanager
    def stamping(self, recipe: Recipe) -> Iterator[None]:
        """Stamp a job once it succeeds. An input that changes meanwhile leaves it out of date."""
        files = file_states(recipe.files)
        after = self.finish_times(recipe.after)
        with collecting_warnings() as warnings:
            yield
        stamp = Stamp(
            rule=recipe.rule,
            version=recipe.version,
            results=recipe.results,
            params=recipe.params,
            files=files,
            after=after,
            batch_job=os.environ.get("SLURM_JOB_ID") or os.environ.get("LSB_JOBID"),
            finished=datetime.now(UTC).isoformat(),
            warnings=list(dict.fromkeys(warnings)),
        )
        # Half a stamp counts as none, so no job need wait for a synced, atomic write.
        text = json.dumps({"format": 1, **vars(stamp)})
        self._layout.stamp(recipe.results[0]).write_text(f"{text}\n", encoding="utf-8")
