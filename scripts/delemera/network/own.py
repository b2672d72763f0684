"""The user's own torch module as a family of networks."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from delemera.core.user_code import Code, LoadedCode, UserCodeError
from delemera.network.genes import OWN_GENE, Genome

# What a module's side may have to be a multiple of, or exactly be.
_MULTIPLES = (1, 8, 14, 16, 28, 32, 56, 64, 96, 112, 128, 224, 256, 384, 512, 518)
_SIGNS_OF_NO_MEMORY = (
    "out of memory",
    "allocate memory",
    "bad_alloc",
    "alloc_failed",
    # cuDNN's, when no algorithm's workspace fits.
    "allocation_failed",
    "unable to find an engine",
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """On a CPU, torch reports it as a plain RuntimeError."""
    is_torchs = isinstance(error, RuntimeError)
    says_so = is_torchs and any(sign in str(error).lower() for sign in _SIGNS_OF_NO_MEMORY)
    return says_so or isinstance(error, MemoryError)


class OwnNetwork(nn.Module):
    """Adds an offset to the module's output. Chips are padded or tiled to a side that it takes."""

    def __init__(self, module: nn.Module, channels: int, outputs: int, loaded: LoadedCode) -> None:
        super().__init__()
        self.module = module
        self.outputs = outputs
        self.offset = nn.Parameter(torch.zeros(outputs).squeeze())
        self.channels = channels
        self._loaded = loaded
        self._padded_sides: dict[int, int] = {}

    def _run(self, chips: Tensor) -> Tensor:
        with self._loaded.blamed():
            output = self.module(chips)
        wanted = (len(chips), self.outputs, *chips.shape[2:])
        if not isinstance(output, Tensor) or output.shape != wanted:
            returned = (
                tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            )
            cause = f"its network makes {returned} from {tuple(chips.shape)}"
            raise self._loaded.error(cause, f"It must make a tensor of shape {wanted}.")
        return output

    @torch.no_grad()
    def _smallest_side(self, side: int) -> int:
        modes = [(part, part.training) for part in self.module.modules()]
        failures = []
        larger = sorted({-(-side // unit) * unit for unit in _MULTIPLES})
        smaller = [unit for unit in _MULTIPLES[:0:-1] if unit < side]
        self.module.eval()
        try:
            for padded in (*larger, *smaller):
                try:
                    self._run(self.offset.new_zeros(2, self.channels, padded, padded))
                except UserCodeError as error:
                    failures.append(error)
                else:
                    return padded
        finally:
            for part, was_training in modes:
                part.training = was_training
        raise failures[0]

    def padded_side(self, side: int) -> int:
        if side not in self._padded_sides:
            self._padded_sides[side] = self._smallest_side(side)
        return self._padded_sides[side]

    def forward(self, chips: Tensor) -> Tensor:
        height, width = chips.shape[2:]
        side = self.padded_side(max(height, width))
        padded = functional.pad(chips, (0, -width % side, 0, -height % side))
        # Copies in the usual layout, since a module may call `view` or work in place.
        rows = [
            torch.cat([self._run(tile.contiguous()) for tile in row.split(side, 3)], 3)
            for row in padded.split(side, 2)
        ]
        return torch.cat(rows, 2)[..., :height, :width] + self.offset.view(-1, 1, 1)


class OwnFamily:
    def __init__(self, code: Code, folder: Path) -> None:
        self._loaded = LoadedCode(code, folder)

    def build(self, genome: Genome, channels: int, outputs: int = 1) -> OwnNetwork:
        genes = {k.removeprefix(OWN_GENE): v for k, v in genome.items() if k.startswith(OWN_GENE)}
        if outputs != 1:
            genes["outputs"] = outputs
        with self._loaded.blamed():
            module = self._loaded.object(channels, **self._loaded.code.arguments, **genes)
        if not isinstance(module, nn.Module):
            cause = f"it returned a {type(module).__name__}"
            raise self._loaded.error(cause, "Return a `torch.nn.Module`.")
        network = OwnNetwork(module, channels, outputs, self._loaded)
        if any(
            isinstance(parameter, nn.UninitializedParameter) for parameter in module.parameters()
        ):
            network.padded_side(_MULTIPLES[1])  # Lazy layers get their weights at the first call.
        return network

    def rehearse(
        self, genome: Genome, channels: int, outputs: int, side: int, chip_side: int
    ) -> None:
        """A step on crops, and a chip's prediction. A fault in either raises UserCodeError."""
        network = self.build(genome, channels, outputs)
        output = network(torch.randn(2, channels, side, side))
        if not output.isfinite().all():
            remedy = "Its inputs are finite and of either sign. Look for a logarithm or a division."
            raise self._loaded.error("its network makes an infinity or a NaN", remedy)
        with self._loaded.blamed():
            output.sum().backward()
        if all(weights.grad is None for weights in network.module.parameters()):
            remedy = "Keep its layers in `nn.ModuleList`, not in a list, and detach nothing."
            raise self._loaded.error("no weight of its network can be trained", remedy)
        chip = torch.randn(1, channels, chip_side, chip_side)
        with torch.no_grad():
            first, second = (network.eval()(chip) for _ in range(2))
        if not torch.allclose(first, second, atol=1e-5, equal_nan=True):
            remedy = "Use `nn.Dropout`, or pass `training=self.training`, and draw no other noise."
            raise self._loaded.error("its network is random in evaluation too", remedy)

    @torch.no_grad()
    def start_from(self, network: OwnNetwork, outputs: list[float]) -> None:
        network.offset.copy_(torch.tensor(outputs).squeeze())

    def inherit(self, child: OwnNetwork, parent: OwnNetwork) -> None:
        """All or nothing: a part of another shape's weights would only be noise to the rest."""
        old = parent.state_dict()
        new = child.state_dict()
        if {k: v.shape for k, v in old.items()} == {k: v.shape for k, v in new.items()}:
            child.load_state_dict(old)

    @torch.no_grad()
    def training_flops(self, network: OwnNetwork, side: int) -> float:
        network.padded_side(side)
        with FlopCounterMode(display=False) as counter:
            network.eval()(network.offset.new_zeros(2, network.channels, side, side))
        network.train()
        return max(1.0, 3 * counter.get_total_flops() / 2)

    def place(self, network: OwnNetwork, device: torch.device) -> None:
        network.to(device)
