"""Building a network of any family: the Tiramisu, the U-Net, or a user's own."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from delemera.core.user_code import Code, LoadedCode
from delemera.network.base import Network
from delemera.network.genes import Genome, family_name
from delemera.network.own import OwnNetwork
from delemera.network.tiramisu.layers import Tiramisu
from delemera.network.unet import UNet

# Builds a network from a genome, and its numbers of channels and outputs.
Builder = Callable[[Genome, int, int], Network]


def _build_ours(genome: Genome, channels: int, outputs: int) -> Network:
    return (UNet if family_name(genome) == "unet" else Tiramisu)(genome, channels, outputs)


def builder_of(network: Code | None, code_folder: Path) -> Builder:
    """Load the builder of a user's network, or give that of ours, which the genome chooses."""
    return partial(OwnNetwork, LoadedCode(network, code_folder)) if network else _build_ours
