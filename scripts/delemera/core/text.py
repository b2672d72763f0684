"""Text as editors and spreadsheets save it."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def detect_encoding(content: bytes) -> str:
    """Name the codec of some text: UTF-8, UTF-16 or Windows-1252."""
    # Imported here, because few per-scene jobs read any text.
    from charset_normalizer import from_bytes

    # Paths and numbers are no prose: the threshold lets them look messy, and UTF-8 is not ranked
    # against Windows-1252 by its looks.
    guess = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1, preemptive_behaviour=False)
    names = [name for match in guess for name in match.could_be_from_charset]
    return "utf_8_sig" if not names or "utf_8" in names else names[0]


def decode(content: bytes) -> str:
    """Turn a text file's bytes into text."""
    return content.decode(detect_encoding(content), errors="replace")


def plain_number(text: str) -> str:
    """Rewrite a number with ASCII digits and minus sign, and no spaces between its thousands."""
    plain = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return re.sub(r"(?<=\d) (?=\d{3}\b)", "", plain)


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.0) -> str | None:
    """Find the choice that is spelt most like a word, if its likeness (0 to 1) reaches `cutoff`."""
    matches = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def listed(lines: list[str], most: int = 20) -> list[str]:
    """Keep the first `most` lines, and add one that counts any others."""
    if len(lines) <= most:
        return lines
    return [*lines[:most], f"and {len(lines) - most} more"]


def name_some(names: list[str], most: int = 4) -> str:
    """Join names as an English list. A long one ends in a count."""
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def two_places(value: float) -> str:
    """Write a number with two decimals, and never as -0.00."""
    return f"{value:z.2f}"


def with_interval(value: float, interval: tuple[float, float] | None) -> str:
    """Write a number and any interval, as in "0.46 (0.39 to 0.52)"."""
    if interval is None:
        return two_places(value)
    return f"{two_places(value)} ({two_places(interval[0])} to {two_places(interval[1])})"
