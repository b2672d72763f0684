"""The figures of the search: its births, from the journal, and its champions, from their genes."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy  # Loads each of its slow parts on first use.
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from delemera.config.genes import CHOICES
from delemera.core.files import Row
from delemera.core.records import parse
from delemera.dataset.fitted import FittedVariant
from delemera.evolution.individuals import Individual
from delemera.network.genes import Genome, family_name
from delemera.reporting.results import FEWEST_BIRTHS_FOR_GENES, Results
from delemera.reporting.style import (
    BLUE,
    GREY,
    HEIGHTS,
    ORANGE,
    RED,
    SKY,
    VOID,
    Drawn,
    limits,
    new_figure,
    panels,
    shortened,
)
from delemera.training.tasks import TrainingReport, ValidationScores

_PAUSE_SECONDS = 60
_LOWEST_SKILL = -0.2
_RESAMPLES = 200
_SIDES = (-0.4, -0.4, 0.4, 0.4)


def _plot_progress(axis: Axes, values: list[float | None], floor: float = 0) -> list[float | None]:
    """Plot each birth's value, no lower than `floor`, and return the best so far."""
    scores = np.array(values, float)
    births = np.arange(1, len(values) + 1)
    best = np.fmax.accumulate(scores)
    axis.plot(births, np.where(scores < floor, np.nan, scores), ".", color=GREY, label="a birth")
    axis.step(births, np.maximum(best, floor), where="post", color=BLUE, label="best so far")
    below = births[scores < floor]
    axis.plot(below, np.full(len(below), floor), "v", color=GREY)
    axis.locator_params(axis="x", integer=True)
    return [value if math.isfinite(value) else None for value in best.tolist()]


def _validation(individual: Individual) -> ValidationScores:
    report = parse(TrainingReport, individual.outcome.details) if individual.is_viable else None
    return report.validation if report else ValidationScores(math.nan)


def fitness(results: Results) -> Drawn:
    """Draw fitness and IoU against births, as the paper does."""
    figure, axes = new_figure(len(results.births), 2, 0.4 + 1.5 * len(results.births), sharey="col")
    rows: list[Row] = []
    for (left, right), (name, births) in zip(axes, results.births.items(), strict=True):
        skills = [individual.outcome.fitness for individual in births]
        scores = list(map(_validation, births))
        ious = [score.iou for score in scores]
        always_yes = next((score.iou_always_yes for score in scores if score.iou_always_yes), None)
        if always_yes:
            right.axhline(always_yes, color=RED, linestyle="--", lw=0.8, label="always yes")
        best_skills = _plot_progress(left, skills, _LOWEST_SKILL)
        series = skills, best_skills, ious, _plot_progress(right, ious)
        failed = [order for order, skill in enumerate(skills, start=1) if skill is None]
        edge = left.get_xaxis_transform()
        left.plot(failed, [0.04] * len(failed), "x", color=RED, transform=edge, label="failed")
        left.set(title=f"Fitness in {shortened(name)}", ylabel="fitness (skill)")
        right.set(title=f"Large errors found in {shortened(name)}", ylabel="IoU")
        for order, (individual, *values) in enumerate(zip(births, *series, strict=True), start=1):
            row: Row = {"variant": name, "finished": order, "birth": individual.birth.number}
            row |= {"status": individual.outcome.status, "iou_always_yes": always_yes}
            row.update(zip(("fitness", "best_fitness", "iou", "best_iou"), values, strict=True))
            rows.append(row)
    for axis in axes[-1]:
        axis.set_xlabel("births finished")
    handles = {h.get_label(): h for axis in axes[0] for h in axis.get_legend_handles_labels()[0]}
    figure.legend(handles=list(handles.values()), loc="outside lower center", ncols=4)
    return Drawn(figure, rows)


class _Bar(NamedTuple):
    variant: str
    birth: int
    status: str
    fitness: float | None
    worker: int
    started_s: float
    finished_s: float

    def corners(self) -> list[tuple[float, float]]:
        """In minutes and lanes."""
        seconds = self.started_s, self.finished_s, self.finished_s, self.started_s
        return [(at / 60, self.worker + side) for at, side in zip(seconds, _SIDES, strict=True)]


def _bars(name: str, births: list[Individual]) -> list[_Bar]:
    """Times count from the first birth, without the pauses between runs of a resumed search."""
    rows = []
    lanes = dict[str, int]()
    origin = 0.0
    latest = 0.0
    for individual in sorted(births, key=lambda individual: individual.outcome.started):
        outcome = individual.outcome
        if outcome.started > latest + _PAUSE_SECONDS:
            origin = origin + outcome.started - latest
            lanes = {}
        latest = max(latest, outcome.finished)
        lane = lanes.setdefault(outcome.worker, len(lanes) + 1)
        started = round(outcome.started - origin, 3)
        finished = round(outcome.finished - origin, 3)
        number = individual.birth.number
        rows.append(_Bar(name, number, outcome.status, outcome.fitness, lane, started, finished))
    return rows


def timeline(results: Results) -> Drawn:
    """Draw each worker's births over time."""
    bars = {name: _bars(name, births) for name, births in results.births.items()}
    rows = [row for variant_bars in bars.values() for row in variant_bars]
    lanes = max((row.worker for row in rows), default=1)
    height = 0.55 + min(0.25 * lanes, 2.2)
    figure, axes = new_figure(len(bars), 1, 0.5 + height * len(bars), sharex=True)
    scale = Normalize(*limits(np.array([row.fitness for row in rows], float), tail=0.05))
    for (axis,), (name, variant_bars) in zip(axes, bars.items(), strict=True):
        shapes = [bar.corners() for bar in variant_bars]
        palette = colormaps[HEIGHTS].with_extremes(bad=VOID)
        fills = palette(scale(np.array([row.fitness for row in variant_bars], float)))
        axis.add_collection(PolyCollection(shapes, fc=fills, ec="white", lw=0.5 * (lanes < 40)))
        axis.autoscale_view()
        axis.set(title=shortened(name), ylabel="worker", ylim=(lanes + 0.5, 0.5))
        axis.locator_params(axis="y", integer=True, min_n_ticks=1)
    axes[-1, 0].set(xlabel="minutes since the first birth", xlim=(0, None))
    figure.colorbar(ScalarMappable(scale, HEIGHTS), ax=axes, label="fitness (skill)", extend="both")
    return Drawn(figure, [row._asdict() for row in rows])


def _traits(genome: Genome) -> Row:
    if "encoder" not in genome:
        return {gene: str(v) if v is None else v for gene, v in genome.items()}
    levels = [*genome["encoder"], genome["bottleneck"], *genome["decoder"]]
    blocks = [layers for level in levels for layers in level]
    return {
        "depth": len(genome["encoder"]),
        "blocks_per_level": len(blocks) / len(levels),
        "layers_per_block": sum(blocks) / len(blocks),
        **{gene: value for gene, value in genome.items() if not isinstance(value, list)},
    }


def explained_share(values: list[Any], scores: list[float], is_choice: bool) -> float:
    """Give Kruskal and Wallis's eta squared, over a gene's options or its values' thirds."""
    labels = np.array(values)
    if not is_choice and len(set(values)) > 3:
        labels = np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values)
    groups = [np.array(scores)[labels == label] for label in np.unique(labels)]
    if not 1 < len(groups) < len(scores) or len(set(scores)) < 2:
        return 0.0
    statistic = scipy.stats.kruskal(*groups).statistic
    return max(0.0, float(statistic - len(groups) + 1) / (len(scores) - len(groups)))


def share_interval(values: list[Any], scores: list[float], is_choice: bool) -> list[float]:
    """Give the 95% interval of `explained_share`, from resampling the births."""
    draws = np.random.default_rng(0).integers(len(scores), size=(_RESAMPLES, len(scores)))
    shares = [
        explained_share([values[at] for at in drawn], [scores[at] for at in drawn], is_choice)
        for drawn in draws.tolist()
    ]
    return list(np.quantile(shares, [0.025, 0.975]).tolist())


class _GeneShare(NamedTuple):
    variant: str
    gene: str
    share: float
    low: float
    high: float


def _gene_rows(name: str, births: list[Individual]) -> list[_GeneShare]:
    traits = [_traits(individual.birth.genome) for individual in births]
    scores = [individual.fitness for individual in births]
    rows = []
    for gene in traits[0]:
        values = [trait[gene] for trait in traits]
        if len(set(values)) > 1:
            is_choice = gene in CHOICES or any(isinstance(v, str) for v in values)
            low, high = share_interval(values, scores, is_choice)
            share = explained_share(values, scores, is_choice)
            rows.append(_GeneShare(name, gene, share, low, high))
    return sorted(rows, key=lambda row: -row.share)


def genes(results: Results) -> Drawn:
    """Draw how much of the variation in fitness goes with each gene."""
    viable = {name: [b for b in born if b.is_viable] for name, born in results.births.items()}
    enough = {n: births for n, births in viable.items() if len(births) >= FEWEST_BIRTHS_FOR_GENES}
    figure, axes = panels(len(enough), 3, 2.8, sharex=True)
    rows = []
    for axis, (name, births) in zip(axes, enough.items(), strict=True):
        gene_rows = _gene_rows(name, births)
        rows += [row._asdict() for row in gene_rows]
        for row in reversed(gene_rows):
            label = row.gene.replace("_", " ")
            axis.plot([row.low, row.high], [label, label], color=BLUE)
            axis.plot(row.share, label, "o", color=BLUE, clip_on=False)
        axis.set(title=f"{shortened(name, 16)}: {len(births)} births")
        axis.set(xlabel="share explained", xlim=(0, 1))
        axis.tick_params(labelbottom=True)
    return Drawn(figure, rows)


def choices(results: Results) -> Drawn:
    """Draw each explored choice's share of the pool, birth by birth."""
    shares = {name: s.pool_shares for name, s in results.searches.items() if s.pool_shares}
    heights = [0.7 + 0.2 * len(variant_shares) for variant_shares in shares.values()]
    figure, axes = new_figure(len(shares), 1, sum(heights), height_ratios=heights)
    rows: list[Row] = []
    for (axis,), (name, variant_shares) in zip(axes, shares.items(), strict=True):
        labels = sorted(variant_shares)
        table = np.array([variant_shares[label] for label in labels])
        extent = 0.5, table.shape[1] + 0.5, len(labels) - 0.5, -0.5
        image = axis.imshow(table, "Blues", vmin=0, vmax=1, aspect="auto", extent=extent)
        axis.set_yticks(range(len(labels)), [shortened(c.replace("`", ""), 40) for c in labels])
        axis.set(title=shortened(name), xlabel="births finished")
        axis.locator_params(axis="x", integer=True)
        rows += [
            {"variant": name, "choice": label, "finished": order, "share": share}
            for label in labels
            for order, share in enumerate(variant_shares[label], start=1)
        ]
    figure.colorbar(image, ax=axes, label="share of the pool")
    return Drawn(figure, rows)


_GAP = 0.7
_BOX_HEIGHT = 0.5


class Level(NamedTuple):
    """`blocks` counts each block's layers, and `maps` the feature maps that leave it."""

    part: str
    level: int
    blocks: list[int]
    maps: int


def _unet_levels(genome: Genome, outputs: int) -> list[Level]:
    depth = genome["levels"]
    filters = genome["filters"]
    levels = [Level("first convolution", 0, [], filters)]
    for level in range(1, depth + 1):
        part = "encoder" if level < depth else "bottleneck"
        levels.append(Level(part, level, [genome["convolutions"]], filters * (level + 1)))
    levels += [Level("decoder", at, [1], filters * (at + 1)) for at in reversed(range(depth))]
    return [*levels, Level("head", 0, [], outputs)]


def levels_of(genome: Genome, outputs: int) -> list[Level]:
    """List a network's levels, in the order that data passes through them."""
    if family_name(genome) == "unet":
        return _unet_levels(genome, outputs)
    growth = genome["growth"]
    depth = len(genome["encoder"])
    width = genome["first_filters"]
    levels = [Level("first convolution", 0, [], width)]
    skips = []
    for level, blocks in enumerate(genome["encoder"]):
        width = width + growth * sum(blocks)
        skips.append(width)
        levels.append(Level("encoder", level, blocks, width))
    width = growth * genome["bottleneck"][-1]
    levels.append(Level("bottleneck", depth, genome["bottleneck"], width))
    for level, blocks in reversed(list(enumerate(genome["decoder"]))):
        # Only the last level passes on what it was given.
        width = growth * blocks[-1] if level else width + skips[0] + growth * sum(blocks)
        levels.append(Level("decoder", level, blocks, width))
    levels.append(Level("head", 0, [], outputs))
    return levels


def _arrow(axis: Axes, start: tuple[float, float], end: tuple[float, float], **look: Any) -> None:
    look = {"arrowstyle": "-|>", "shrinkA": 1, "shrinkB": 1, "lw": 0.8, "color": "black"} | look
    axis.annotate("", end, start, arrowprops=look | {"mutation_scale": 7})


def _draw_network(axis: Axes, genome: Genome, levels: list[Level]) -> None:
    x = 0.0
    spans = []
    kernel = genome["first_kernel"]
    convolutions = {"first convolution": f"{kernel}x{kernel}", "head": "1x1"}
    for level in levels:
        start = x
        y = level.level
        for label in list(map(str, level.blocks)) or [convolutions[level.part]]:
            colour = SKY if level.blocks else ORANGE
            corner = (x, y - _BOX_HEIGHT / 2)
            axis.add_patch(Rectangle(corner, 1, _BOX_HEIGHT, fc=colour, ec="black", lw=0.6))
            axis.text(x + 0.5, y, label, ha="center", va="center", fontsize=6.5)
            x += 1
        axis.text(x, y - 0.28, str(level.maps), ha="right", va="bottom", color=GREY, fontsize=6.5)
        spans.append((start, x, y))
        x += _GAP
    for (_, stop, y), (start, _, next_y) in pairwise(spans):
        _arrow(axis, (stop, y), (start, next_y))
    depth = max(level.level for level in levels)
    on_the_way_down = spans[-2 * depth - 2 : -depth - 2]
    for (_, stop, y), (start, _, _) in zip(on_the_way_down, spans[-2::-1], strict=False):
        _arrow(axis, (stop, y), (start, y), color=GREY, linestyle="--")
    axis.set(xlim=(-0.2, x), ylim=(depth + 0.4, -0.7))
    axis.set_axis_off()


def title_of(genome: Genome, fitted: FittedVariant) -> str:
    """Name the genes that the drawing does not show, and the loss that trained the network."""
    chosen = fitted.loss.use if fitted.loss else genome["loss"]
    loss = fitted.prediction_target.describe_loss(shortened(chosen), is_own=bool(fitted.loss))
    shape = "U-Net"
    if family_name(genome) == "tiramisu":
        shape = "growth {growth}, kernel {kernel}, dropout {dropout:g}".format(**genome)
    return (
        f"{shortened(fitted.name)}: {shape}, batch {genome['batch_size']}, born with "
        f"{genome['optimizer']} at {genome['learning_rate']:g}\nloss: {loss}"
    )


def architecture(results: Results) -> Drawn:
    """Draw each champion's levels, if it is a Tiramisu or a U-Net."""
    trials = results.trials.items()
    genomes = {name: t.genome for name, t in trials if t.genome and t.fitted.network is None}
    heights = [0.9 + 0.4 * max(at.level for at in levels_of(g, 1)) for g in genomes.values()]
    figure, axes = new_figure(len(genomes), 1, sum(heights) + 0.3, height_ratios=heights)
    rows: list[Row] = []
    for (axis,), (name, genome) in zip(axes, genomes.items(), strict=True):
        fitted = results.trials[name].fitted
        levels = levels_of(genome, fitted.prediction_target.outputs)
        _draw_network(axis, genome, levels)
        axis.set_title(title_of(genome, fitted), loc="left")
        for level in levels:
            blocks = " ".join(map(str, level.blocks))
            rows.append({"variant": name, **level._asdict(), "blocks": blocks})
    handles = [
        Patch(fc=ORANGE, ec="black", lw=0.6, label="convolution"),
        Patch(fc=SKY, ec="black", lw=0.6, label="block (dense in a Tiramisu)"),
        Line2D([], [], color="black", lw=0.8, label="down halves the side, and up doubles it"),
        Line2D([], [], color=GREY, lw=0.8, ls="--", label="skip connection"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=4)
    return Drawn(figure, rows)
