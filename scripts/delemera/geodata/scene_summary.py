"""scenes.csv: what became of every row of the scene table."""

from collections.abc import Sequence

from delemera.core.errors import list_problems
from delemera.core.files import Row, write_table
from delemera.core.layout import Layout
from delemera.core.text import listed, name_some
from delemera.core.warnings import warn
from delemera.geodata.pairs.records import PairRecord
from delemera.geodata.records import SceneRecord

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


def _row(scene: SceneRecord) -> Row:
    row: Row = {
        "id": scene.id,
        "site": scene.site,
        "alignment": scene.status,
        "warnings": " | ".join(scene.warnings),
    }
    if scene.is_skipped:
        return row | {"status": "skipped", "reason": scene.reason}
    fields = ("trains", "dx", "dy", "dz", "tilt_east", "tilt_north", "rotation", "height_scale")
    return {
        **row,
        **scene.statistics.known(),
        **{name: getattr(scene, name) for name in fields},
        "status": "ok",
        "shift_uncertainty": scene.uncertainty.shift,
        "removed": " ".join(scene.removed),
    }


def _pair_row(pair: PairRecord) -> Row:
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
    """Write scenes.csv. Raise if every row was skipped, or if any was in a `strict` run."""
    records = [SceneRecord.read(layout, scene) for scene in scenes]
    rows = [*map(_row, records), *map(_pair_row, pairs)]
    skipped = [f"{row['id']}: {row['reason']}" for row in rows if row["status"] == "skipped"]
    if len(skipped) == len(rows):
        raise list_problems("No scene in `scenes` is usable:", listed(skipped))
    if skipped and strict:
        heading = "`strict` is true, so these scenes stop the run; set it to false to skip them:"
        raise list_problems(heading, listed(skipped))
    write_table(layout.scene_table(), _COLUMNS, rows)
    names = [record.id for record in records if record.is_skipped]
    if names:
        warn(
            f"skipped {len(names)} of {len(scenes)} scenes: {name_some(names)}. "
            f"{layout.scene_table()} has every scene's reason and warnings."
        )
