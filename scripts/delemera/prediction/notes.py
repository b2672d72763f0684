"""What the user is told of predictions when a run ends. It imports no torch and no GDAL."""

from collections.abc import Container
from itertools import product
from pathlib import Path

from delemera.core.files import read_record
from delemera.core.layout import Layout, record_of
from delemera.core.text import listed


def prediction_notes(
    layout: Layout, variants: list[str], scenes: list[str], current: Container[Path]
) -> list[str]:
    """`current` holds what this run has made, or has found up to date."""
    paths = [record_of(layout.prediction(*pair)) for pair in product(variants, scenes)]
    found = [path for path in paths if path.exists()]
    if not found:
        return []
    folder, records = found[0].parents[1], [read_record(p) for p in found if p in current]
    notes = []
    # A run that stops at an early stage says nothing of the later ones.
    if len(records) < len(found) and (records or layout.verdict() in current):
        notes.append(
            f"Warning: {len(found) - len(records)} of the predictions in {folder} are from an "
            "earlier run, and may be out of date. The target `predict` brings them up to date."
        )
    if not records:
        return notes
    skipped = [record for record in records if record["status"] == "skipped"]
    notes.append(f"{len(records) - len(skipped)} of {len(paths)} predictions are in {folder}.")
    lines = [f"{r['variant']}/{r['id']} was skipped: {r['reason']}" for r in skipped]
    lines += [f"{r['variant']}/{r['id']}: {warning}" for r in records for warning in r["warnings"]]
    if lines:
        notes.append("Warnings (the record beside each prediction has them all):")
    return notes + [f"  - {line}" for line in listed(lines)]
