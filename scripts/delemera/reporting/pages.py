"""The HTML templates, which escape every user's text."""

import re

import jinja2
from markupsafe import Markup, escape

from delemera.reporting.catalogue import TEMPLATES


def _number(value: float | None, digits: int = 2) -> str:
    return "" if value is None else f"{round(value, digits) + 0.0:.{digits}f}"


def _with_code(text: str) -> Markup:
    """Escaped text, with what stands between backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def template(name: str) -> jinja2.Template:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": _number, "with_code": _with_code}
    return pages.get_template(name)
