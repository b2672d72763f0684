"""The network that a variant's `start` names, made to fit the variant's own channels."""

import torch

from delemera.core.errors import DelemeraError
from delemera.core.files import read_record
from delemera.locations import MODEL_DESCRIPTION, MODEL_WEIGHTS
from delemera.network.base import Network
from delemera.network.genes import Genome
from delemera.network.own import OwnNetwork
from delemera.network.weights import DamagedWeightsError, load_tensors
from delemera.training.data import TrainingData


def _for_channels(weight: torch.Tensor, theirs: list[str], ours: list[str]) -> torch.Tensor:
    """A channel that the model never had begins by being ignored."""
    ignored = torch.zeros_like(weight[:, 0])
    columns = [weight[:, theirs.index(name)] if name in theirs else ignored for name in ours]
    return torch.stack(columns, dim=1)


def start_network(data: TrainingData, genome: Genome) -> Network | None:
    """Load the network that the variant's `start` names, for `genome` to inherit from."""
    fitted = data.fitted
    if fitted.start is None:
        return None
    folder = data.code_folder / fitted.start
    is_model = (folder / MODEL_DESCRIPTION).exists()
    description = read_record(folder / MODEL_DESCRIPTION) if is_model else {}
    network = data.new_network(genome if fitted.network else description["genome"])
    try:
        tensors, _ = load_tensors(folder / MODEL_WEIGHTS)
        if not isinstance(network, OwnNetwork):
            theirs = description["preprocessing"]["channels"]
            tensors["first.weight"] = _for_channels(
                tensors["first.weight"], theirs, fitted.network_channels
            )
        takes_them = network.module if isinstance(network, OwnNetwork) and not is_model else network
        takes_them.load_state_dict(tensors)
    except (DamagedWeightsError, RuntimeError) as error:
        raise DelemeraError(
            f"Variant {fitted.name}: the weights in `start` do not fit its network "
            f"({' '.join(str(error).split())}). Give it the same `with`, and no `genes` that "
            "change a shape."
        ) from error
    return network
