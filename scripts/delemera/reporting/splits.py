"""A map of the blocks of ground, by split."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.patches import Patch, Rectangle
from pyproj import CRS

from delemera.audit.survey import Lattice
from delemera.core.files import Record
from delemera.dataset.splits import SPLITS
from delemera.dataset.store import ChipStore
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid
from delemera.reporting.results import Results
from delemera.reporting.style import (
    BLUE,
    RED,
    YELLOW,
    Drawn,
    add_scale_bar,
    limits,
    nothing_to_show,
    panels,
    shortened,
)

_COLOURS = dict(zip(SPLITS, (BLUE, YELLOW, RED), strict=True))
_MOST_SITES, _SIDE_PIXELS = 4, 700


def _blocks(results: Results) -> list[Record]:
    store, site_of = (
        ChipStore(results.layout.chips()),
        {scene.id: scene.site for scene in results.scenes},
    )
    sites = (site_of.get(scene) for scene in store.scenes.tolist())
    places = zip(sites, store.blocks.tolist(), store.splits.tolist(), strict=True)
    rows, side = [], store.block_size
    for (site, block, split), chips in sorted(Counter(p for p in places if p[0]).items()):
        zone, east, north = map(int, block.split("_"))
        rows.append(
            {"site": site, "crs": f"EPSG:{zone}", "west_m": east * side, "south_m": north * side}
            | {"side_m": side, "split": split, "chips": chips}
        )
    return rows


def _draw_site(axis: Any, results: Results, blocks: list[Record]) -> None:
    site, crs, side = (blocks[0][key] for key in ("site", "crs", "side_m"))
    corners = np.array([[block["west_m"], block["south_m"]] for block in blocks])
    (west, south), (east, north) = corners.min(axis=0), corners.max(axis=0) + side
    step = max(east - west, north - south) / _SIDE_PIXELS
    rows, columns = (
        range(round(low / step), round(high / step))
        for low, high in ((-north, -south), (west, east))
    )
    with open_raster(results.layout.truth(site)) as truth:
        (heights,) = Lattice(CRS(crs), step).sample(truth, Grid.of(truth), (rows, columns))
    low, high = limits(heights)
    axis.imshow(heights, "gray_r", vmin=low, vmax=high, extent=(west, east, south, north))
    fills = [_COLOURS[block["split"]] for block in blocks]
    squares = [Rectangle(corner, side, side) for corner in corners]
    axis.add_collection(PatchCollection(squares, fc=fills, ec="white", lw=0.3, alpha=0.5))
    axis.set(title=shortened(site), xlabel=f"easting in {crs} (m)", ylabel="northing (m)")
    axis.ticklabel_format(style="plain", useOffset=False)
    axis.locator_params(nbins=4)
    add_scale_bar(axis, east - west)


def splits(results: Results) -> Drawn:
    if not (blocks := _blocks(results)):
        return nothing_to_show("No row with a truth gave a chip.")
    sites = [site for site, _ in Counter(b["site"] for b in blocks).most_common(_MOST_SITES)]
    figure, axes = panels(len(sites), 2, 4.6 if len(sites) == 1 else 3.2)
    for axis, site in zip(axes, sites, strict=True):
        _draw_site(axis, results, [block for block in blocks if block["site"] == site])
    counts = Counter(block["split"] for block in blocks)
    handles = [
        Patch(color=colour, alpha=0.5, label=f"{split}: {counts[split]} blocks")
        for split, colour in _COLOURS.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    return Drawn(figure, blocks)
