"""Settings in minutes, which may also be spelt as batch schedulers spell them."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from delemera.core.text import decode

DURATIONS = (
    ("cluster", "walltime"),
    ("search", "time_limit"),
    ("search", "timeout"),
    ("search", "worker_wait"),
)
# Each gives days, hours, minutes and seconds.
_SPELLINGS = (
    r"()(\d+):([0-5]\d):([0-5]\d)",
    r"(\d+)-(\d+)(?::([0-5]\d)(?::([0-5]\d))?)?",
    r"(?=\d)(?:(\d+) ?d)? ?(?:(\d+(?:\.\d+)?) ?h)? ?(?:(\d+) ?m(?:in)?)? ?(?:(\d+) ?s)?",
)


def in_minutes(value: object) -> object:
    """Whole minutes for text such as `2:00:00`, `1-12` or `1h30m`. Other values are left alone."""
    if not isinstance(value, str):
        return value
    if found := re.fullmatch(r"(\d+):(\d\d)", value.strip()):
        first, second = map(int, found.groups())
        raise ValueError(
            f"{value} is hours and minutes to LSF, but minutes and seconds to Slurm. "
            f"Write {first}h{second:02d}m or {first}m{second:02d}s"
        )
    for spelling in _SPELLINGS:
        if found := re.fullmatch(spelling, value.strip().lower()):
            days, hours, minutes, seconds = (float(part or 0) for part in found.groups())
            return math.ceil(round(1440 * days + 60 * hours + minutes + seconds / 60, 6))
    return value


def convert_durations(config: dict[str, Any]) -> list[str]:
    """Put minutes in place of each duration's text, and return the problems."""
    problems = []
    for section, key in DURATIONS:
        if isinstance(config.get(section), dict) and key in config[section]:
            try:
                config[section][key] = in_minutes(config[section][key])
            except ValueError as error:
                problems.append(f"`{section}.{key}`: {error}")
    return problems


def _entry(content: object, section: str, key: str) -> object:
    values = content.get(section) if isinstance(content, Mapping) else None
    return values.get(key) if isinstance(values, Mapping) else None


def restore_durations(config: dict[str, Any], files: Iterable[str | Path]) -> None:
    """Put back the text that `files` hold, where YAML read 2:00:00 as 7200, or 030 as 24."""
    contents = [yaml.load(decode(Path(file).read_bytes()), yaml.BaseLoader) for file in files]
    for section, key in DURATIONS:
        texts = [text for content in contents if (text := _entry(content, section, key))]
        typed = str(texts[-1]) if texts else ""
        is_misread = re.fullmatch(r"\d+(:\d+)+|0\d+", typed)
        if is_misread and _entry(config, section, key) == yaml.safe_load(typed):
            config[section][key] = typed
