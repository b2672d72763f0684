"""The pairs stage: one job reads every ready-made pair, since there may be many thousands."""

import logging
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio

from delemera.config.settings import Settings
from delemera.core.errors import InputError
from delemera.core.files import atomic
from delemera.core.layout import Layout
from delemera.core.records import save
from delemera.core.text import listed
from delemera.core.warnings import warn
from delemera.geodata.crs.scene_grid import forced_crs
from delemera.geodata.pairs.loose import read_loose_pair
from delemera.geodata.pairs.on_ground import write_pair_on_ground
from delemera.geodata.pairs.records import PairRecord, PairRecords, pair_warnings
from delemera.inputs.scene_table import Pair, SceneTable

logger = logging.getLogger(__name__)


@contextmanager
def reading_many_files() -> Iterator[None]:
    """GDAL would list a folder of thousands of files again for each one that it opens."""
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"):
        yield


def skipped(pair: Pair, error: InputError) -> PairRecord:
    scene = pair.scene
    return PairRecord(id=scene.id, site=scene.site, dsm=scene.dsm.path, reason=str(error))


def _gather(
    pairs: Iterable[Pair], layout: Layout, side: int, archive: zipfile.ZipFile, settings: Settings
) -> Iterator[PairRecord]:
    forced = forced_crs(settings.reproject.crs)
    for pair in pairs:
        try:
            if loose := read_loose_pair(pair, side):
                with archive.open(f"{pair.scene.id}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, loose.stack)
            yield loose.record if loose else write_pair_on_ground(layout, pair, forced)
        except InputError as error:
            logger.info("%s: skipped. %s", pair.scene.id, error)
            yield skipped(pair, error)


def gather_pairs(layout: Layout, table: SceneTable, settings: Settings) -> list[PairRecord]:
    pairs = [table.pairs[name] for name in sorted(table.pairs)]
    side, final = table.largest_loose_side(settings.chips.size), layout.pairs().root
    with atomic(final) as folder, reading_many_files():

        def unfinished(path: Path) -> Path:
            return folder / path.relative_to(final)

        folder.mkdir()
        with zipfile.ZipFile(unfinished(layout.loose_pairs()), "w") as archive:
            found = {r.id: r for r in _gather(pairs, Layout(folder), side, archive, settings)}
            if any(record.on_ground for record in found.values()):
                small = [pair for pair in pairs if found[pair.scene.id].corners]
                found |= {r.id: r for r in _gather(small, Layout(folder), 0, archive, settings)}
        records = list(found.values())
        save(unfinished(layout.pair_records()), PairRecords(records))
    if reasons := [f"{pair.id}: {pair.reason}" for pair in records if not pair.is_usable]:
        heading = f"skipped {len(reasons)} of {len(records)} pairs:"
        warn("\n  - ".join([heading, *listed(reasons, 5)]))
    warn(*pair_warnings(records, variants=[]))
    return records
