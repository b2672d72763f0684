"""Warnings, as the user is told them. Those of a workflow's job are also kept in its stamp."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from delemera.core.text import listed

logger = logging.getLogger(__name__)
_collections: list[list[str]] = []


def warning_lines(warnings: Iterable[str], most: int = 20) -> list[str]:
    """Each once. A long list ends in a count."""
    return listed([f"Warning: {warning}" for warning in dict.fromkeys(warnings)], most)


def warn(*warnings: str) -> None:
    for collected in _collections:
        collected += warnings
    for line in warning_lines(warnings):
        logger.warning("%s", line)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    _collections.append([])
    try:
        yield _collections[-1]
    finally:
        _collections.pop()
