"""Results from a release that wrote no stamps. Nothing says what made them, so they are remade."""

import shutil
from pathlib import Path

from delemera.core.files import atomic
from delemera.core.layout import Layout


def _lacks_stamp(layout: Layout, result: Path) -> bool:
    return result.exists() and not layout.stamp(result.relative_to(layout.root)).exists()


def upgrade_warnings(layout: Layout, sites: list[str]) -> list[str]:
    results = [*map(layout.truth, sites), layout.verdict()]
    if not any(_lacks_stamp(layout, result) for result in results):
        return []
    return [
        f"{layout.root} holds results with no stamp to say what made them, as after an upgrade. "
        "They are made again. Searches and their models stay in search/*/runs, and any verdict "
        f"and report are copied to {layout.before_upgrade()} first."
    ]


def keep_unstamped_answer(layout: Layout) -> None:
    for result in (layout.verdict(), layout.report()):
        kept = layout.before_upgrade() / result.name
        if _lacks_stamp(layout, result) and not kept.exists():
            with atomic(kept) as partial:
                shutil.copy2(result, partial)
