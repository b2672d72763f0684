"""The figures that show ground: whole scenes, their splits, and single chips."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpecBase
from matplotlib.patches import Patch, Rectangle
from pyproj import CRS

from delemera.audit.survey import Lattice
from delemera.core.files import Row
from delemera.dataset.preprocessing import read_bands, run_steps
from delemera.dataset.splits import SPLITS, UNUSED
from delemera.dataset.steps import localised, normalization_steps
from delemera.dataset.store import ChipStore
from delemera.diagnosis.comparisons import StepCost
from delemera.diagnosis.records import ExampleChip, StepPictures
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
    SIZES,
    WIDTH_INCHES,
    YELLOW,
    Drawn,
    add_scale_bar,
    limits,
    new_figure,
    panels,
    pixel_rows,
    row_of,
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
    """Draw the best and the worst DSM of one ground, above their errors."""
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
    span = limits(*heights, tail=0.03)
    for index, scene in enumerate(scenes):
        above, below = axes[:, index]
        surface = show_map(above, heights[index], lattice.step, HEIGHTS, span)
        error = show_map(below, errors[index], lattice.step, SIGNED, _symmetric(*errors))
        above.set_title(f"{('best', 'worst')[index]}: {shortened(scene.id)}")
        whole = scene.statistics
        below.set_title(f"whole scene: MAE {whole.mae:.2f} m, {whole.within_1m:.0%} within 1 m")
        layers = {"height_m": heights[index], "error_m": errors[index]}
        rows += pixel_rows({"scene": scene.id}, lattice.step, **layers)
    figure.colorbar(surface, ax=axes[0], label="height (m)", extend="both", shrink=0.9)
    figure.colorbar(error, ax=axes[1], label="DSM minus LiDAR (m)", extend="both", shrink=0.9)
    return Drawn(figure, rows)


def alignment(results: Results) -> Drawn:
    """Draw the error of the DSM that was moved furthest, before and after, and every NMAD."""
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
    maps = [first, second]
    for axis, values in zip(maps, layers.values(), strict=True):
        image = show_map(axis, values, lattice.step, SIGNED, _symmetric(*layers.values()))
    first.set_title(f"{shortened(name, 22)}, before")
    second.set_title(f"after dx {scene.dx:.2f} m, dy {scene.dy:.2f} m")
    label = "DSM minus LiDAR (m)"
    figure.colorbar(image, ax=maps, location="bottom", label=label, extend="both", shrink=0.7)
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
    counts = Counter(place for place in places if place[0] and place[2] != UNUSED)
    for (site, block, split), chips in sorted(counts.items()):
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
    """Draw each block's split over the LiDAR, for the largest sites."""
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


def predictions(results: Results) -> Drawn:
    """Draw the champion's prediction beside the true error, on typical test chips."""
    return _beside_predictions(results, results.champion.examples)


def suspects(results: Results) -> Drawn:
    """Draw the chips whose labels most exceed the champion's prediction."""
    return _beside_predictions(results, results.champion.suspects)


def your_suspects(results: Results) -> Drawn:
    """Draw the chips whose labels most exceed the user's own prediction."""
    name = next(name for name, own in results.verdict.predictions.items() if own.suspect_chips)
    return _beside_predictions(results, results.champion.predictions[name].suspects, name)


def _beside_predictions(results: Results, examples: list[ExampleChip], name: str = "") -> Drawn:
    name = name or results.showcase.fitted.name
    label = results.showcase.fitted.prediction_target.label
    titles = {
        "ortho": "ortho",
        "truth": "LiDAR",
        "dsm": "DSM",
        "target": "true error",
        "predicted": f"by {shortened(name, 14)}",
    }
    keys = [key for key in titles if all(getattr(example, key) for example in examples)]
    figure, grid = new_figure(len(examples), len(keys), 0.25 + 5.7 / len(keys) * len(examples))
    rows = []
    for row, example in zip(grid, examples, strict=True):
        axes = dict(zip(keys, row, strict=True))
        layers = {key: np.array(getattr(example, key), float) for key in keys}
        pixel = example.pixel_size
        if "ortho" in layers:
            show_map(axes["ortho"], layers["ortho"], pixel, "gray", limits(layers["ortho"]))
        heights = [key for key in ("truth", "dsm") if key in layers]
        low, high = limits(layers["target"], tail=0.03)
        scales = (
            (heights, HEIGHTS, limits(*(layers[key] for key in heights)), "height (m)"),
            (["target", "predicted"], SIZES, (min(low, 0), high), label),
        )
        for shown, colours, span, unit in scales:
            for key in shown:
                image = show_map(axes[key], layers[key], pixel, colours, span)
            figure.colorbar(image, ax=[axes[key] for key in shown], label=unit, shrink=0.9)
        for key, axis in axes.items():
            axis.set_title(titles[key])
        row[0].set_title(f"{shortened(example.scene, 16)}\n{titles[keys[0]]}, chip {example.chip}")
        labels: Row = {"variant": name, "scene": example.scene, "chip": example.chip}
        rows += pixel_rows(labels, pixel, **layers)
    return Drawn(figure, rows)


def normalizations(results: Results) -> Drawn:
    """Draw a full training chip with much relief under each normalisation."""
    variants = [trials.fitted for trials in results.trials.values()]
    local = next((fitted for fitted in variants if fitted.normalize == "local"), None)
    store = ChipStore(results.layout.chips(), context=["local"] if local else [])
    chips = list(store.chips(store.sample("train", most=64)))
    reliefs = [np.ptp(limits(chip.heights, tail=0.2)) for chip in chips]
    varied = [c for c, relief in zip(chips, reliefs, strict=True) if relief >= np.median(reliefs)]
    chip = max(varied, key=lambda chip: int(np.isfinite(chip.heights).sum()))
    fitted = local or variants[0]
    fitted = replace(fitted, clahe=results.clahe, inputs=["dsm"], stepped=None)
    heights = read_bands(chip, ["dsm"], fitted.mask_water)
    layers = {"height_m": chip.heights}
    for method in ("clahe", "global", "centred"):
        steps = normalization_steps(replace(fitted, normalize=method))
        layers[method] = run_steps(steps, heights)["dsm"]
    if local:
        above_ground = localised(heights, heights, chip.context)
        layers["local"] = run_steps(normalization_steps(fitted), above_ground)["dsm"]
    figure, axes = new_figure(2, len(layers), 3.3, height_ratios=[2.6, 1])
    pixel = chip.pixel_size
    for (above, below), (name, values) in zip(axes.T, layers.items(), strict=True):
        span = limits(values)
        image = show_map(above, values, pixel, HEIGHTS, span)
        above.set_title({"height_m": "the DSM", "clahe": "CLAHE"}.get(name, name))
        figure.colorbar(image, ax=above, location="bottom", aspect=14, pad=0.02, extend="both")
        below.hist(values[np.isfinite(values)], 40, span, color=BLUE)
        below.set_xlabel("height (m)" if name == "height_m" else "input value")
    axes[1, 0].set_ylabel("pixels")
    return Drawn(figure, pixel_rows({}, pixel, **layers))


_SKILL_INCHES = 1.5


def _labels(costs: list[StepCost]) -> list[str]:
    return ["as read", *(shortened(step.step.rpartition(":")[2], 14) for step in costs)]


def _draw_chips(
    grid: GridSpecBase, figure: Figure, pictures: StepPictures, labels: list[str]
) -> None:
    for row, band in enumerate(pictures.stages[-1]):
        for column, stage in enumerate(pictures.stages):
            if band in stage:
                axis = figure.add_subplot(grid[row, column])
                values = np.array(stage[band], float)
                colours = HEIGHTS if band == "dsm" else "gray"
                low, high = limits(values)
                show_map(axis, values, pictures.pixel_size, colours, (low, high))
                title = shortened(band, 10) if row else labels[column]
                axis.set_title(f"{title}\n{low:.3g} to {high:.3g}")


def _draw_skills(axis: Axes, name: str, costs: list[StepCost]) -> None:
    skills = np.array([costs[0].skill_before, *(step.skill_after for step in costs)], float)
    colours = [BLUE, *(RED if step.blamed else BLUE for step in costs)]
    bars = axis.bar(range(len(skills)), np.nan_to_num(skills), 0.5, color=colours)
    axis.bar_label(bars, [f"{skill:z.2f}" if np.isfinite(skill) else "not run" for skill in skills])
    ticks = _labels(costs)
    for place, step in enumerate(costs, start=1):
        cost = step.cost
        if cost:
            low, high = cost.interval
            ticks[place] += f"\ncosts {cost.effect:z.2f}\n({low:z.2f} to {high:z.2f})"
    axis.set_xticks(range(len(skills)), ticks, fontsize=7)
    axis.set(xlim=(-0.5, len(skills) - 0.5), ylabel="skill")
    axis.set_title(f"The skill that is left in {shortened(name)}")
    axis.margins(y=0.2)


def _step_row(name: str, step: StepCost) -> Row:
    low, high = step.cost.interval if step.cost else (None, None)
    cost: Row = {"cost": step.cost.effect if step.cost else None, "low": low, "high": high}
    return {"variant": name} | row_of(step, "step", "skill_before", "skill_after", "blamed") | cost


def steps(results: Results) -> Drawn:
    """Draw a chip after each of the user's steps, above the skill that is left there."""
    chains = {
        name: (variant_trials.inspection.steps, costs)
        for name, variant_trials in results.trials.items()
        if variant_trials.inspection and variant_trials.inspection.steps
        if (costs := results.verdict.variants[name].step_costs)
    }
    heights = [
        [min(WIDTH_INCHES / len(pictures.stages), 1.8)] * len(pictures.stages[-1]) + [_SKILL_INCHES]
        for pictures, _ in chains.values()
    ]
    figure = Figure((WIDTH_INCHES, sum(map(sum, heights)) + 0.5), layout="constrained")
    parts = figure.add_gridspec(len(chains), 1, height_ratios=list(map(sum, heights)))
    rows = []
    for place, (name, (pictures, costs)) in enumerate(chains.items()):
        ratios = heights[place]
        grid = parts[place].subgridspec(len(ratios), len(pictures.stages), height_ratios=ratios)
        _draw_chips(grid, figure, pictures, _labels(costs))
        _draw_skills(figure.add_subplot(grid[-1, :]), name, costs)
        rows += [_step_row(name, step) for step in costs]
    return Drawn(figure, rows)
