"""The rows that `init --pairs` adds to the scene table, and the chip size that suits them."""

import os
import statistics
from contextlib import suppress
from pathlib import Path

from delemera.cli.first_table import FirstTable, plain_names, short_name
from delemera.config.dataset import ChipSettings
from delemera.core.errors import InputError
from delemera.core.text import listed
from delemera.geodata.pairs.loose import read_dsm
from delemera.inputs.pair_folder import find_pairs
from delemera.inputs.scene_table import Pair, Scene
from delemera.inputs.sources import Source

_MOST_LOOKED_AT, _SMALLEST_CHIP, _SCENE_CHIP = 20, 8, 64


def add_pairs(table: FirstTable, folder: str) -> None:
    found = find_pairs(Path(os.path.expanduser(folder)).absolute())  # noqa: PTH111
    names = plain_names([*table.rows, *("_".join(key) for key in found.rows)])[len(table.rows) :]
    table.rows |= zip(names, found.rows.values(), strict=True)
    if sites := found.sites():
        folders = list(dict.fromkeys(sites.values()))
        site_of = dict(zip(folders, plain_names(folders), strict=True))
        table.sites = {
            name: site_of[sites[key]] for name, key in zip(names, found.rows, strict=True)
        }
        table.notes.append(
            f"Each of the {len(folders)} folders ({', '.join(listed(folders, 3))}) is a `site`, "
            "and stays in one split. `hold_out` can choose the one to test on."
        )
    if found.left_out:
        files = ", ".join(listed([short_name(file) for file in found.left_out], 5))
        table.notes.append(f"Left out, because they complete no pair: {files}.")


def pair_chip_size(table: FirstTable) -> int | None:
    """The side of the usual pair, so that each is one chip. Larger ones are cut."""
    rows = [row for row in table.rows.values() if "error_map" in row]
    largest, sides = ChipSettings().size, []
    for row in rows[:: 1 + len(rows) // _MOST_LOOKED_AT]:
        scene = Scene("", "", Source("dsm", str(row["dsm"])))
        with suppress(InputError):
            dsm = read_dsm(Pair(scene, Source("error_map", str(row["error_map"]))), largest)
            sides.append(min(dsm.shape) if dsm else largest + 1)
    if not sides:
        return None
    side = statistics.median_low(sides)
    return max(side, _SMALLEST_CHIP) if side <= largest else _SCENE_CHIP
