"""The HTML templates, which escape every user's text, and the page of `delemera fix`."""

import re

import jinja2
from markupsafe import Markup, escape

from delemera.core.files import write_text
from delemera.core.layout import Layout
from delemera.core.records import digest, load
from delemera.geodata.records import SceneRecord
from delemera.reporting.fix_summary import FixSummary, describe_gain


def _number(value: float | None, digits: int = 2) -> str:
    return "" if value is None else f"{round(value, digits) + 0.0:.{digits}f}"


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _with_code(text: str) -> Markup:
    """Escaped text, with what stands between backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def template(name: str) -> jinja2.Template:
    """Load one of the pages in templates/."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("delemera.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": _number, "percent": _percent, "with_code": _with_code}
    return pages.get_template(name)


# As in report.html. A user's text cannot hold them, because it is escaped.
_START = "<!-- fix -->"
_END = "<!-- end of fix -->"


def error_maps_digest(layout: Layout, scene_ids: list[str]) -> str:
    """Digest the scenes' error statistics, which tell whether a mending is of these scenes."""
    scenes = [SceneRecord.read(layout, scene) for scene in scene_ids]
    return digest({scene.id: scene.stored().get("statistics") for scene in scenes})


def fix_section(layout: Layout, scene_ids: list[str]) -> str:
    """Render the report's section on `delemera fix`, if that has run on the scenes as they are."""
    if not layout.fix_summary().exists():
        return ""
    summary = load(FixSummary, layout.fix_summary(), remedy="Run `delemera fix` again.")
    is_current = summary.error_maps == error_maps_digest(layout, scene_ids)
    return _section(layout, summary) if is_current else ""


def _section(layout: Layout, summary: FixSummary) -> str:
    return template("fix.html").render(
        fix=summary,
        gains=[describe_gain(name, gain) for name, gain in summary.variants.items()],
        changed=[
            scene
            for scene in summary.scenes
            if (scene.mae_before, scene.trains_before) != (scene.mae_after, scene.trains_after)
        ],
        config=layout.fix() / "config.yaml",
    )


def write_fix_pages(layout: Layout, summary: FixSummary) -> None:
    """Write the page of `delemera fix`, and put its section into the report if there is one.

    The report is not made again, since that could start a search.
    """
    section = _section(layout, summary)
    write_text(layout.fix() / "report.html", template("fix_page.html").render(section=section))
    if layout.report().exists():
        above, _, rest = layout.report().read_text(encoding="utf-8").partition(_START)
        _, end, below = rest.partition(_END)
        if end:
            write_text(layout.report(), f"{above}{_START}{section}{_END}{below}")
