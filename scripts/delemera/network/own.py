"""The user's own torch module as a network."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from delemera.core.user_code import LoadedCode, UserCodeError
from delemera.network.base import Network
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
    """Tell whether an error is a lack of memory. On a CPU, torch's is a plain RuntimeError."""
    is_torchs = isinstance(error, RuntimeError)
    says_so = is_torchs and any(sign in str(error).lower() for sign in _SIGNS_OF_NO_MEMORY)
    return says_so or isinstance(error, MemoryError)


class OwnNetwork(Network):
    """A user's module, plus an offset. Chips are padded or tiled to a side that it takes."""

    def __init__(self, loaded: LoadedCode, genome: Genome, channels: int, outputs: int = 1) -> None:
        super().__init__()
        genes = {k.removeprefix(OWN_GENE): v for k, v in genome.items() if k.startswith(OWN_GENE)}
        if outputs != 1:
            genes["outputs"] = outputs
        with loaded.blamed():
            module = loaded.object(channels, **loaded.code.arguments, **genes)
        if not isinstance(module, nn.Module):
            cause = f"it returned a {type(module).__name__}"
            raise loaded.error(cause, "Return a `torch.nn.Module`.")
        self.module = module
        self.outputs = outputs
        self.offset = nn.Parameter(torch.zeros(outputs).squeeze())
        self.channels = channels
        self._loaded = loaded
        self._padded_sides: dict[int, int] = {}
        if any(isinstance(weights, nn.UninitializedParameter) for weights in module.parameters()):
            self.padded_side(_MULTIPLES[1])  # Lazy layers get their weights at the first call.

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
        """Find a side that the module takes: this one padded if it can be, or else a tile's."""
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

    def rehearse(self, side: int, chip_side: int) -> None:
        """Try a step on crops, and a chip's prediction. A fault raises `UserCodeError`."""
        output = self(torch.randn(2, self.channels, side, side))
        if not output.isfinite().all():
            remedy = "Its inputs are finite and of either sign. Look for a logarithm or a division."
            raise self._loaded.error("its network makes an infinity or a NaN", remedy)
        with self._loaded.blamed():
            output.sum().backward()
        if all(weights.grad is None for weights in self.module.parameters()):
            remedy = "Keep its layers in `nn.ModuleList`, not in a list, and detach nothing."
            raise self._loaded.error("no weight of its network can be trained", remedy)
        chip = torch.randn(1, self.channels, chip_side, chip_side)
        with torch.no_grad():
            first, second = (self.eval()(chip) for _ in range(2))
        if not torch.allclose(first, second, atol=1e-5, equal_nan=True):
            remedy = "Use `nn.Dropout`, or pass `training=self.training`, and draw no other noise."
            raise self._loaded.error("its network is random in evaluation too", remedy)

    @torch.no_grad()
    def start_at(self, outputs: list[float]) -> None:
        self.offset.copy_(torch.tensor(outputs).squeeze())

    def inherit(self, parent: Self) -> None:
        """Take all of its weights or none: part of another shape's would only be noise."""
        old = parent.state_dict()
        new = self.state_dict()
        if {k: v.shape for k, v in old.items()} == {k: v.shape for k, v in new.items()}:
            self.load_state_dict(old)

    def training_flops(self, side: int) -> float:
        self.padded_side(side)  # Or the sides that it tries would be counted.
        return super().training_flops(side)
