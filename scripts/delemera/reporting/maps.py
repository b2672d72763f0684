"""Whole scenes: their heights, their errors, their alignment and their splits."""

import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import Patch, Rectangle
from pyproj import CRS

from delemera.audit.survey import Lattice
from delemera.dataset.splits import SPLITS, UNUSED
from delemera.dataset.store import ChipStore
from delemera.geodata.crs.ground import true_ground, utm_zone
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.records import SceneRecord
from delemera.reporting.results import Results
from delemera.reporting.style import (
    BLUE,
    GREY,
    HEIGHTS,
    RED,
    SIGNED,
    YELLOW,
    Drawn,
    add_scale_bar,
    limits,
    new_figure,
    panels,
    pixel_rows,
    shortened,
    show_map,
)

_SIDE_PIXELS = 320
Cells = tuple[range, range]


def _ground(results: Results, scene: SceneRecord) -> Grid:
    with open_raster(results.layout.errors(scene.id)) as errors:
        return true_ground(Grid.of(errors), scene.dx, scene.dy)


def _lattice(results: Results, scene: SceneRecord) -> Lattice:
    ground = _ground(results, scene)
    return Lattice(utm_zone(ground.crs, *ground.centre), scene.pixel)


def _covered(results: Results, scene: SceneRecord, lattice: Lattice) -> Cells:
    """The ground that both the scene and its site's truth reach."""
    with open_raster(results.layout.truth(scene.site)) as truth:
        areas = lattice.under(Grid.of(truth)), lattice.under(_ground(results, scene))
    rows, columns = (
        range(max(one.start, other.start), min(one.stop, other.stop))
        for one, other in zip(*areas, strict=True)
    )
    return rows, columns


def _middle(*areas: Cells) -> Cells:
    """The middle of the ground that they share, which may be empty."""
    sides = []
    for spans in zip(*areas, strict=True):
        start = max(span.start for span in spans)
        stop = min(span.stop for span in spans)
        spare = max(0, stop - start - _SIDE_PIXELS) // 2
        sides.append(range(start + spare, stop - spare))
    return sides[0], sides[1]


def _read(path: Path, lattice: Lattice, ground: Grid, cells: Cells, band: int = 0) -> np.ndarray:
    with open_raster(path) as raster:
        return np.asarray(lattice.sample(raster, ground, cells)[band])


def _best_and_worst(results: Results) -> tuple[list[SceneRecord], Lattice, Cells]:
    aligned = [scene for scene in results.usable_scenes if scene.trains]
    good, *others = sorted(aligned, key=lambda scene: scene.statistics.mae)
    lattice = _lattice(results, good)
    own = _covered(results, good, lattice)
    for poor in (scene for scene in reversed(others) if scene.site == good.site):
        cells = _middle(own, lattice.under(_ground(results, poor)))
        if all(2 * len(a) >= len(b) for a, b in zip(cells, _middle(own), strict=True)):
            return [good, poor], lattice, cells
    return [good], lattice, _middle(own)


def _symmetric(*errors: np.ndarray) -> tuple[float, float]:
    reach = limits(*map(np.abs, errors), tail=0.1)[1]
    return -reach, reach


def dsms(results: Results) -> Drawn:
    scenes, lattice, cells = _best_and_worst(results)
    layout = results.layout
    heights = []
    errors = []
    for scene in scenes:
        where = lattice, _ground(results, scene), cells
        heights.append(_read(layout.surface(scene.id), *where) - scene.dz)
        errors.append(_read(layout.errors(scene.id), *where))
    figure, axes = new_figure(2, len(scenes), 6.2)
    rows = []
    for index, scene in enumerate(scenes):
        above, below = axes[:, index]
        statistics = scene.statistics
        surface = show_map(
            above, heights[index], lattice.step, HEIGHTS, limits(*heights, tail=0.03)
        )
        error = show_map(below, errors[index], lattice.step, SIGNED, _symmetric(*errors))
        above.set_title(f"{('best', 'worst')[index]}: {shortened(scene.id)}")
        below.set_title(
            f"whole scene: MAE {statistics.mae:.2f} m, {statistics.within_1m:.0%} within 1 m"
        )
        layers = {"height_m": heights[index], "error_m": errors[index]}
        rows += pixel_rows({"scene": scene.id}, lattice.step, **layers)
    figure.colorbar(surface, ax=axes[0], label="height (m)", extend="both", shrink=0.9)
    figure.colorbar(error, ax=axes[1], label="DSM minus LiDAR (m)", extend="both", shrink=0.9)
    return Drawn(figure, rows)


def alignment(results: Results) -> Drawn:
    layout = results.layout
    scenes = [scene for scene in results.usable_scenes if scene.before.pixels]
    scene = max(scenes, key=lambda scene: (scene.trains, math.hypot(scene.dx, scene.dy)))
    lattice = _lattice(results, scene)
    ground = _ground(results, scene)
    where = (lattice, ground, _middle(_covered(results, scene, lattice)))
    name = scene.id
    before = _read(layout.surface(name), *where) - _read(layout.reprojected(name), *where, band=-1)
    layers = {
        "before_m": before - scene.before.median,
        "after_m": _read(layout.errors(name), *where),
    }
    widths = [1, 1, 0.85] if len(scenes) > 1 else [1, 1]
    figure, ((first, second, *more),) = new_figure(1, len(widths), 3.5, width_ratios=widths)
    for axis, values in zip((first, second), layers.values(), strict=True):
        image = show_map(axis, values, lattice.step, SIGNED, _symmetric(*layers.values()))
    first.set_title(f"{shortened(name, 22)}, before")
    second.set_title(f"after dx {scene.dx:.2f} m, dy {scene.dy:.2f} m")
    figure.colorbar(
        image, ax=[first, second], location="bottom", label="DSM minus LiDAR (m)", extend="both",
        shrink=0.7,
    )  # fmt: skip
    nmads = np.array([[scene.before.nmad, scene.after.nmad] for scene in scenes])
    span = 0, 1.1 * max(nmads.max(), 0.01)
    for spreads in more:
        spreads.plot(span, span, color=GREY, linewidth=0.6)
        spreads.plot(*nmads.T, "o", color=BLUE, alpha=0.7, clip_on=False)
        spreads.set(xlabel="NMAD before (m)", ylabel="NMAD after (m)", xlim=span, ylim=span)
        spreads.set(aspect=1, title="every scene")
    rows = [
        {"panel": "nmad", "scene": scene.id, "x_m": None, "y_m": None}
        | dict(zip(layers, pair, strict=True))
        for scene, pair in zip(scenes, nmads.tolist(), strict=True)
    ]
    return Drawn(figure, rows + pixel_rows({"panel": "map", "scene": name}, lattice.step, **layers))


_COLOURS = dict(zip(SPLITS, (BLUE, YELLOW, RED), strict=True))
_MOST_SITES = 4
_SPLIT_MAP_PIXELS = 700


class _Block(NamedTuple):
    site: str
    crs: str
    west_m: float
    south_m: float
    side_m: float
    split: str
    chips: int


def _blocks(results: Results) -> list[_Block]:
    store = ChipStore(results.layout.chips())
    site_of = {scene.id: scene.site for scene in results.scenes}
    sites = (site_of.get(scene, "") for scene in store.scenes.tolist())
    places = zip(sites, store.blocks.tolist(), store.splits.tolist(), strict=True)
    rows = []
    side = store.block_size
    for (site, block, split), chips in sorted(
        Counter(p for p in places if p[0] and p[2] != UNUSED).items()
    ):
        zone, east, north = map(int, block.split("_"))
        rows.append(_Block(site, f"EPSG:{zone}", east * side, north * side, side, split, chips))
    return rows


def _draw_site(axis: Axes, results: Results, blocks: list[_Block]) -> None:
    site = blocks[0].site
    crs = blocks[0].crs
    side = blocks[0].side_m
    corners = np.array([[block.west_m, block.south_m] for block in blocks])
    west, south = corners.min(axis=0)
    east, north = corners.max(axis=0) + side
    step = max(east - west, north - south) / _SPLIT_MAP_PIXELS
    rows, columns = (
        range(round(low / step), round(high / step))
        for low, high in ((-north, -south), (west, east))
    )
    with open_raster(results.layout.truth(site)) as truth:
        (heights,) = Lattice(CRS(crs), step).sample(truth, Grid.of(truth), (rows, columns))
    low, high = limits(heights)
    axis.imshow(heights, "gray_r", vmin=low, vmax=high, extent=(west, east, south, north))
    fills = [_COLOURS[block.split] for block in blocks]
    squares = [Rectangle(corner, side, side) for corner in corners]
    axis.add_collection(PatchCollection(squares, fc=fills, ec="white", lw=0.3, alpha=0.5))
    axis.set(title=shortened(site), xlabel=f"easting in {crs} (m)", ylabel="northing (m)")
    axis.ticklabel_format(style="plain", useOffset=False)
    axis.locator_params(nbins=4)
    add_scale_bar(axis, east - west)


def splits(results: Results) -> Drawn:
    blocks = _blocks(results)
    sites = [site for site, _ in Counter(block.site for block in blocks).most_common(_MOST_SITES)]
    figure, axes = panels(len(sites), 2, 4.6 if len(sites) == 1 else 3.2)
    for axis, site in zip(axes, sites, strict=True):
        _draw_site(axis, results, [block for block in blocks if block.site == site])
    counts = Counter(block.split for block in blocks)
    handles = [
        Patch(color=colour, alpha=0.5, label=f"{split}: {counts[split]} blocks")
        for split, colour in _COLOURS.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    return Drawn(figure, [block._asdict() for block in blocks])
