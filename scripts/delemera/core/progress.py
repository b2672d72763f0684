"""Progress on the terminal, and the status that a long job keeps for those who watch it."""

import sys
from dataclasses import dataclass
from typing import NoReturn

from tqdm import tqdm

from delemera.core.job import is_brief

STATUS = ".status.json"
_QUIET_SECONDS = 5.0


@dataclass(frozen=True)
class Status:
    """Of `total` births or trainings. `ends` is an estimate, in Unix time."""

    total: int
    dashboard: str | None = None
    ends: float | None = None
    done: int = 0
    news: str | None = None


def progress_bar(name: str, total: float) -> "tqdm[NoReturn]":
    """Make a progress bar, hidden for short or nameless work. A batch log gets few updates."""
    return tqdm(
        desc=name,
        total=total,
        disable=is_brief() or not name,
        delay=_QUIET_SECONDS,
        mininterval=0.5 if sys.stderr.isatty() else 30,
        bar_format="{l_bar}{bar}| {elapsed}, about {remaining} left",
    )


def describe_duration(seconds: float) -> str:
    """Write seconds as MM:SS or H:MM:SS."""
    return tqdm.format_interval(max(seconds, 0))
