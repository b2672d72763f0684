"""Units of height, as tables and headers spell them."""

import re

METRES = {"m": 1.0, "ft": 0.3048, "us-ft": 1200 / 3937, "cm": 0.01, "mm": 0.001}

_SPELLINGS = {
    "m": r"m|met(re|er)s?",
    "ft": r"(international|intl?)?(ft|foot|feet)|(ft|foot|feet)(international|intl?)",
    "us-ft": r"us(survey)?(ft|foot|feet)|(ft|foot|feet)us(survey)?|survey(ft|foot|feet)",
    "cm": r"cm|centimet(re|er)s?",
    "mm": r"mm|millimet(re|er)s?",
}


def unit_named(text: str) -> str | None:
    """Give the key of `METRES` that some text spells, if any."""
    letters = re.sub(r"[^a-z]", "", text.lower())
    return next((u for u, pattern in _SPELLINGS.items() if re.fullmatch(pattern, letters)), None)


def metres_in(unit: str) -> float | None:
    """Give the length in metres of a unit, which is a name or that length as text."""
    named = unit_named(unit)
    if named:
        return METRES[named]
    is_number = re.fullmatch(r"(\d{1,4}([.,]\d*)?|[.,]\d+)([eE][-+]?0*\d)?", unit.strip())
    return (float(unit.replace(",", ".")) or None) if is_number else None
