"""Text as editors and spreadsheets save it."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def detect_encoding(content: bytes) -> str:
    # Imported here, because few per-scene jobs read any text.
    from charset_normalizer import from_bytes

    # Paths and numbers are no prose: the threshold lets them look messy, and UTF-8 is not ranked
    # against Windows-1252 by its looks.
    guess = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1, preemptive_behaviour=False)
    names = [name for match in guess for name in match.could_be_from_charset]
    return "utf_8_sig" if not names or "utf_8" in names else names[0]


def decode(content: bytes) -> str:
    return content.decode(detect_encoding(content), errors="replace")


def plain_number(text: str) -> str:
    """With ASCII digits and minus sign, and no spaces between its thousands."""
    plain = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return re.sub(r"(?<=\d) (?=\d{3}\b)", "", plain)


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.0) -> str | None:
    matches = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def listed(lines: list[str], most: int = 20) -> list[str]:
    if len(lines) <= most:
        return lines
    return [*lines[:most], f"and {len(lines) - most} more"]


def name_some(names: list[str], most: int = 4) -> str:
    """The names as an English list. A long one ends in a count."""
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def two_places(value: float) -> str:
    """Never "-0.00"."""
    return f"{value:z.2f}"


def with_interval(value: float, interval: tuple[float, float] | None) -> str:
    if interval is None:
        return two_places(value)
    return f"{two_places(value)} ({two_places(interval[0])} to {two_places(interval[1])})"
