"""A new project's scene table and chip size, from the files that the user points to."""

import os
import statistics
import textwrap
from collections import Counter
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import yaml

from delemera.config import CONFIG_FOLDER
from delemera.config.dataset import ChipSettings
from delemera.config.loading import read_config_file
from delemera.config.settings import Settings
from delemera.core.errors import InputError
from delemera.core.text import listed
from delemera.geodata.crs.scene_grid import overlap_share, scene_grid
from delemera.geodata.pairs.loose import read_dsm
from delemera.geodata.raster.heights import GLANCE, open_heights
from delemera.inputs.scene_table import Pair, Scene
from delemera.inputs.sources import Source, find_tiles
from delemera.project.forecast import Coverage, Forecast, SceneGround, propose_chip_size
from delemera.project.inputs import look_at_truth
from delemera.project.listing import FirstTable, grid_in_header, plain_names
from delemera.project.pairing import find_pairs

# These keep `init` to seconds.
_MOST_SCENES = 50
_MOST_TILES = 50


def _truth_coverage(path: Path) -> list[Coverage]:
    if len(find_tiles(str(path))) <= _MOST_TILES:
        with suppress(InputError):
            return look_at_truth(Source("truth", str(path))).coverage
    return []


def propose_chips(table: FirstTable) -> Forecast | None:
    """Choose a chip size from the rows that have a truth, or from all if none has one yet."""
    rows = [row for row in table.rows.items() if "truth" in row[1]] or list(table.rows.items())
    rows = rows[:: len(rows) // (_MOST_SCENES + 1) + 1]
    truths = {row["truth"] for _, row in rows if "truth" in row}
    coverage = {str(truth): _truth_coverage(truth) for truth in truths}
    scenes = []
    for name, row in rows:
        path = str(row["dsm"])
        site = str(row.get("truth", ""))
        with suppress(InputError), open_heights(path, Source("dsm", path), GLANCE) as dsm:
            grid = scene_grid(path, dsm.grid, None)
            known = Coverage.of(dsm).shared_with(coverage.get(site, []), grid)
            scenes.append(SceneGround(name, site or name, known))
    return propose_chip_size(scenes, Settings()) if scenes else None


def add_pairs(table: FirstTable, folder: str) -> None:
    """Add a row for each ready-made pair in a folder, with any site and split that it names."""
    found = find_pairs(Path(os.path.expanduser(folder)).absolute())  # noqa: PTH111
    names = plain_names([*table.rows, *("_".join(key) for key in found.rows)])
    name_of = dict(zip(found.rows, names[len(table.rows) :], strict=True))
    table.rows |= {name_of[key]: row for key, row in found.rows.items()}
    table.splits = {name_of[key]: split for key, split in found.splits().items()}
    if sites := found.sites():
        folders = list(dict.fromkeys(sites.values()))
        site_of = dict(zip(folders, plain_names(folders), strict=True))
        table.sites = {name_of[key]: site_of[site] for key, site in sites.items()}
        note = f"Each of the {len(folders)} folders ({', '.join(listed(folders, 3))}) is a `site`."
        if not table.splits:
            note += " It stays in one split, and `hold_out` can choose which to test on."
        table.notes.append(note)
    if table.splits:
        counts = ", ".join(f"{n:,} {split}" for split, n in Counter(table.splits.values()).items())
        table.notes.append(f"The column `split` keeps your own split: {counts}.")
    table.note_left_out(found.left_out, "they complete no pair")


def pair_chip_size(table: FirstTable, most_read: int = 20) -> int | None:
    """Give the usual pair's side, so that each is one chip. Larger ones get chips of 64 pixels."""
    rows = [row for row in table.rows.values() if "error_map" in row]
    largest = ChipSettings().size
    sides = []
    for row in rows[:: 1 + len(rows) // most_read]:
        scene = Scene("", "", Source("dsm", str(row["dsm"])))
        with suppress(InputError):
            dsm = read_dsm(Pair(scene, Source("error_map", str(row["error_map"]))), largest)
            sides.append(min(dsm.shape) if dsm else largest + 1)
    if not sides:
        return None
    side = statistics.median_low(sides)
    return max(side, 8) if side <= largest else 64


def _some_overlap(table: FirstTable) -> bool:
    """Whether any two that will train share their middles."""
    rows = [row for row in table.rows.values() if "truth" in row][:_MOST_SCENES]
    grids = list(filter(None, (grid_in_header(row["dsm"]) for row in rows)))
    return any(overlap_share(first, [second]) > 0.25 for first, second in combinations(grids, 2))


def paper_variants() -> str:
    """Give the paper's variants as lines of YAML, less those that search in another way."""
    variants = read_config_file(CONFIG_FOLDER / "paper.yaml")["variants"]
    compared = [variant for variant in variants if not variant.keys() & {"strategy", "explore"}]
    return textwrap.indent(yaml.safe_dump(compared, sort_keys=False), "  ").rstrip()


def first_variant(table: FirstTable) -> str:
    """Give a variant as YAML. Ready-made error maps may lack the sign that `surface` needs."""
    if any("error_map" in row for row in table.rows.values()):
        return "  - local"
    inputs = "dsm, others" if _some_overlap(table) else "dsm"
    return f"  - name: surface\n    target: surface\n    start: base\n    inputs: [{inputs}]"
