"""What the user is told of predictions when a run ends. It imports no torch and no GDAL."""

from itertools import product

from delemera.core.files import read_record
from delemera.core.layout import Layout, record_of
from delemera.core.text import listed


def prediction_notes(layout: Layout, variants: list[str], scenes: list[str]) -> list[str]:
    paths = [record_of(layout.prediction(*pair)) for pair in product(variants, scenes)]
    records = [read_record(path) for path in paths if path.exists()]
    if not records:
        return []
    skipped = [record for record in records if record["status"] == "skipped"]
    folder = paths[0].parents[1]
    notes = [f"{len(records) - len(skipped)} of {len(paths)} predictions are in {folder}."]
    lines = [f"{r['variant']}/{r['id']} was skipped: {r['reason']}" for r in skipped]
    lines += [f"{r['variant']}/{r['id']}: {warning}" for r in records for warning in r["warnings"]]
    if lines:
        notes.append("Warnings (the record beside each prediction has them all):")
    return notes + [f"  - {line}" for line in listed(lines)]
