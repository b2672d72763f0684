"""scenes.csv: what became of every row of the scene table."""

from collections.abc import Sequence

from delemera.core.errors import list_problems
from delemera.core.files import Record, read_record, write_table
from delemera.core.layout import Layout, record_of
from delemera.core.text import listed
from delemera.geodata.pairs.records import PairRecord

_COLUMNS = (
    "id",
    "status",
    "reason",
    "site",
    "alignment",
    "dx",
    "dy",
    "dz",
    "height_scale",
    "pixels",
    "completeness",
    "median",
    "nmad",
    "rmse",
    "mae",
    "warnings",
    "trains",
    "shift_uncertainty",
    "tilt_east",
    "tilt_north",
    "rotation",
    "removed",
)


def _row(record: Record) -> Record:
    is_skipped = record["status"] == "skipped"
    return {
        **({} if is_skipped else record | record["statistics"]),
        "id": record["id"],
        "site": record["site"],
        "status": "skipped" if is_skipped else "ok",
        "reason": record["reason"] if is_skipped else "",
        "alignment": record["status"],
        "shift_uncertainty": record.get("uncertainty", {}).get("shift"),
        "removed": " ".join(record.get("removed", [])),
        "warnings": " | ".join(record["warnings"]),
    }


def _pair_row(pair: PairRecord) -> Record:
    return {
        **pair.statistics,
        "id": pair.id,
        "site": pair.site,
        "status": "ok" if pair.is_usable else "skipped",
        "reason": pair.reason,
        "alignment": "as given" if pair.is_usable else "skipped",
        "trains": pair.is_usable or None,
        "warnings": " | ".join(pair.warnings),
    }


def tabulate_scenes(
    layout: Layout, scenes: list[str], strict: bool, pairs: Sequence[PairRecord] = ()
) -> None:
    rows = [_row(read_record(record_of(layout.errors(scene)))) for scene in scenes]
    rows += map(_pair_row, pairs)
    skipped = [f"{row['id']}: {row['reason']}" for row in rows if row["status"] == "skipped"]
    if len(skipped) == len(rows):
        raise list_problems("No scene in `scenes` is usable:", listed(skipped))
    if skipped and strict:
        heading = "`strict` is true, so these scenes stop the run; set it to false to skip them:"
        raise list_problems(heading, listed(skipped))
    write_table(layout.scene_table(), _COLUMNS, rows)
