"""Text as editors and spreadsheets save it."""

import codecs
import difflib
from collections.abc import Iterable


def detect_encoding(head: bytes) -> str:
    """Name the encoding of a file that starts with `head`."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if head[1:200:2].count(0) > len(head[:200]) // 4:
        return "utf-16-le"
    if head[0:200:2].count(0) > len(head[:200]) // 4:
        return "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def decode(content: bytes) -> str:
    # The newline keeps a last accented letter from passing as a cut UTF-8 sequence.
    return content.decode(detect_encoding(content + b"\n"), errors="replace")


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.0) -> str | None:
    matches = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def listed(lines: list[str], most: int = 20) -> list[str]:
    if len(lines) <= most:
        return lines
    return [*lines[:most], f"and {len(lines) - most} more"]
