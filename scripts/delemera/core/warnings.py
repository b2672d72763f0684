"""Warnings, as the user is told them. Those of a workflow's job are also kept in its stamp."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from delemera.core.text import listed

logger = logging.getLogger(__name__)
_collections: list[list[str]] = []


def as_warning(text: str) -> str:
    """Mark a line as a warning."""
    return f"Warning: {text}"


def warning_lines(warnings: Iterable[str], most: int = 20) -> list[str]:
    """Give a line for each distinct warning. A long list ends in a count."""
    return listed([as_warning(warning) for warning in dict.fromkeys(warnings)], most)


def warn(*warnings: str) -> None:
    """Log warnings, and keep them for any stamp that is being made."""
    for collected in _collections:
        collected += warnings
    for line in warning_lines(warnings):
        logger.warning("%s", line)


@contextmanager
def silenced(*loggers: logging.Logger) -> Iterator[None]:
    """Silence warnings and these loggers meanwhile, except for errors."""
    levels = {quiet: quiet.level for quiet in (logger, *loggers)}
    for quiet in levels:
        quiet.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for quiet, level in levels.items():
            quiet.setLevel(level)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yield a list that gets every warning given meanwhile."""
    _collections.append([])
    try:
        yield _collections[-1]
    finally:
        _collections.pop()
