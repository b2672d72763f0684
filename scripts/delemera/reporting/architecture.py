"""A Tiramisu or a U-Net, drawn from its genome."""

from itertools import pairwise
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from delemera.core.files import Row
from delemera.dataset.fitted import FittedVariant
from delemera.network.genes import Genome, family_name
from delemera.reporting.results import Results
from delemera.reporting.style import GREY, ORANGE, SKY, Drawn, new_figure, shortened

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


def _draw(axis: Axes, genome: Genome, levels: list[Level]) -> None:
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
    """The genes that the drawing does not show, and the loss that the network was trained with."""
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
    genomes = {
        name: variant_trials.genome
        for name, variant_trials in results.trials.items()
        if variant_trials.genome and variant_trials.fitted.network is None
    }
    heights = [0.9 + 0.4 * max(at.level for at in levels_of(g, 1)) for g in genomes.values()]
    figure, axes = new_figure(len(genomes), 1, sum(heights) + 0.3, height_ratios=heights)
    rows: list[Row] = []
    for (axis,), (name, genome) in zip(axes, genomes.items(), strict=True):
        fitted = results.trials[name].fitted
        levels = levels_of(genome, fitted.prediction_target.outputs)
        _draw(axis, genome, levels)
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
