"""What a network can be asked to predict. A target is one class, which holds all that it means.

Drivers and the Snakefile read this too, so torch is imported only where tensors are handled.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from delemera.targets import mixture
from delemera.targets.estimate import (
    STACK_CHANNELS,
    UNTRAINED,
    Estimate,
    chance_within_1m,
    in_metres,
    joined,
)

if TYPE_CHECKING:
    from torch import Tensor

    from delemera.model.calibration import Bound

    # The name of one of ours, or the user's function of the predictions and the targets.
    Loss = str | Callable[[Tensor, Tensor], Tensor]

# By name, in the order in which they are defined.
TARGETS: dict[str, type[Target]] = {}
_HUBER_WIDTH = 0.2
_WEIGHT_OF_ERROR = 2


def signed_log(values: np.ndarray) -> np.ndarray:
    """Take the logarithm of sizes and keep signs. That shrinks blunders, and keeps the median."""
    return np.asarray(np.sign(values) * np.log1p(np.abs(values)))


@dataclass(frozen=True)
class Target(ABC):
    """`threshold` is what counts as a large error.

    A network's output is (chip, `outputs`, y, x). Values may have either sign.
    """

    threshold: float

    name: ClassVar[str]
    quantity: ClassVar[str]
    unit: ClassVar[str]
    label: ClassVar[str]
    outputs: ClassVar[int] = 1
    uncalibrated_layers: ClassVar[tuple[str, ...]] = ("prediction",)
    # How many of the last input channels only `with_inputs` reads, and the network does not.
    unseen_channels: ClassVar[int] = 0
    # The smallest side of a training crop that shows the network all the ground that it reads.
    least_crop: ClassVar[int] = 1
    # Whether a prediction is the size of a height's error in metres, which weighs and ranks DSMs.
    is_height_error: ClassVar[bool] = False
    has_bound: ClassVar[bool] = True
    # Whether it predicts the true surface, and so can correct a DSM.
    is_surface: ClassVar[bool] = False
    # Whether its last inputs are the candidate heights that it chooses among.
    reads_candidates: ClassVar[bool] = False
    needs_signed_errors: ClassVar[bool] = False
    # Whether a model that was trained with orthos cannot do without them.
    needs_orthos: ClassVar[bool] = True
    default_family: ClassVar[str] = "tiramisu"
    axis_scale: ClassVar[str] = "linear"
    best_constant_name: ClassVar[str] = "median"
    tree_objective: ClassVar[str] = "l1"
    planted_constant: ClassVar[float] = 1.0

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TARGETS[cls.name] = cls

    # Labels

    @abstractmethod
    def values(self, error: np.ndarray, pixel_size: float) -> np.ndarray:
        """Give what is scored, as (y, x), from the signed error. It is NaN where unknown."""

    def labels(self, error: np.ndarray, pixel_size: float) -> np.ndarray:
        """Give what a network is trained on, which may be more than the scored `values`."""
        return self.values(error, pixel_size)

    def values_of(self, labels: np.ndarray) -> np.ndarray:
        """Turn `labels` into `values`."""
        return labels

    def planted(self, pattern: np.ndarray) -> np.ndarray:
        """Make labels for a control, which follow a standard normal pattern."""
        return np.asarray(np.exp(pattern))

    def is_one_class(self, constant: float) -> bool:
        """Tell whether labels with this best constant are nearly all alike."""
        return False

    # Learners

    @abstractmethod
    def outputs_for(self, constant: float) -> list[float]:
        """Give the outputs that predict this constant, from which a new network starts."""

    def seen(self, inputs: Tensor) -> Tensor:
        """Keep the channels that the network gets, of (chip, channel, y, x)."""
        return inputs[:, : inputs.shape[1] - self.unseen_channels]

    def with_inputs(self, output: Tensor, inputs: Tensor) -> Tensor:
        """Give the output as `losses` and `read_out` get it, with any inputs that they need."""
        return output

    @abstractmethod
    def losses(self, output: Tensor, targets: Tensor, loss: Loss) -> Tensor:
        """Give each pixel's loss, as (chip, y, x)."""

    def describe_loss(self, loss: str, is_own: bool = False) -> str:
        """Say what `losses` computes from one of our losses by name, or from the user's own."""
        return loss

    @abstractmethod
    def read_out(self, output: Tensor, largest: float) -> Tensor:
        """Turn the output into (chip, layer, y, x) for `bands`. The first is the prediction.

        `largest` is the largest size that a training pixel had.
        """

    def predictions(self, output: Tensor, largest: float) -> Tensor:
        """Read out the first layer alone."""
        return self.read_out(output, largest)[:, 0]

    def uncalibrated(self, output: Tensor, largest: float) -> Tensor:
        """Read out all that a calibration is fitted to. It begins with the layers of `read_out`."""
        return self.read_out(output, largest)

    def to_trees(self, values: np.ndarray) -> np.ndarray:
        """Turn values into labels for boosted trees."""
        return signed_log(values)

    def from_trees(self, predictions: np.ndarray) -> np.ndarray:
        """Turn the predictions of boosted trees into values."""
        return np.asarray(np.sign(predictions) * np.expm1(np.abs(predictions)))

    # Scores

    @property
    def question(self) -> str:
        """What it is scored on. Skills at different questions say nothing about each other."""
        return self.name

    @property
    def large(self) -> float:
        """IoU compares the predictions and the values whose size is above this."""
        return self.threshold

    def best_constant(self, values: np.ndarray) -> float:
        """Give the constant that misses these values least."""
        return float(np.median(values))

    def misses(self, predictions: np.ndarray | float, values: np.ndarray) -> np.ndarray:
        """Give each pixel's miss, which skill sums and compares."""
        return np.asarray(np.abs(predictions - values))

    # A prediction's file

    def predicts_mean(self, loss: str) -> bool:
        """Tell whether this loss leads a network to the mean, and not to the median."""
        return loss == "mse"

    def band_units(self, loss: str, bound: Bound | None) -> dict[str, str]:
        """Give each band's description, and its unit."""
        middle = "mean" if self.predicts_mean(loss) else "median"
        names = [f"{middle} {self.quantity} ({self.unit})"]
        if bound:
            names.append(f"{bound.level:.0%} upper bound of {self.quantity} ({self.unit})")
        return dict.fromkeys(names, self.unit)

    def bands(self, layers: np.ndarray, bound: Bound | None) -> np.ndarray:
        """Make a file's bands, as (band, y, x), from the layers of `read_out`."""
        return np.stack([layers[0], bound.of_layers(layers)]) if bound else layers[:1]

    def doubt(self, layers: np.ndarray, least_error: np.ndarray) -> None:
        """Raise the layers of `read_out` in place, where heights are known to be that far off."""
        if self.is_height_error:
            np.maximum(layers[0], least_error, out=layers[0])

    def share_within_1m(self, mean_prediction: float) -> float | None:
        """Give the share of a DSM that is within 1 m, if its mean prediction alone tells that."""
        return None


class _Size(Target):
    """A target that is never negative. softplus(output) is its square root.

    Errors span centimetres to tens of metres, which a linear output learns slowly. A logarithm
    turns one odd input into a prediction of kilometres.
    """

    axis_scale = "log"

    def _size(self, output: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.softplus(output).square()

    def outputs_for(self, constant: float) -> list[float]:
        return [math.log(math.expm1(math.sqrt(max(constant, 1e-3))))]

    def losses(self, output: Tensor, targets: Tensor, loss: Loss) -> Tensor:
        return self._misses(self._size(output[:, 0]), targets, loss)

    def _misses(self, predictions: Tensor, targets: Tensor, loss: Loss) -> Tensor:
        from torch.nn import functional

        if callable(loss):
            return loss(predictions, targets)
        if loss in ("l1", "mse"):
            misses: Tensor = (predictions - targets).abs() ** (2 if loss == "mse" else 1)
            return misses
        if loss == "l1_root":
            return ((1 + predictions).sqrt() - (1 + targets).sqrt()).abs()
        width = _HUBER_WIDTH if loss == "huber_log" else 0
        return functional.smooth_l1_loss(
            predictions.log1p(), targets.log1p(), reduction="none", beta=width
        )

    def read_out(self, output: Tensor, largest: float) -> Tensor:
        return self._size(output).clamp(max=largest)

    def from_trees(self, predictions: np.ndarray) -> np.ndarray:
        return np.asarray(super().from_trees(predictions).clip(0))


class AbsoluteError(_Size):
    name = "absolute"
    quantity = "absolute error"
    unit = "m"
    label = "absolute error (m)"
    is_height_error = True

    def values(self, error: np.ndarray, pixel_size: float) -> np.ndarray:
        return np.asarray(np.abs(error))


class Surface(AbsoluteError):
    """The true surface under a stack. It is scored on the absolute error that this gives one DSM.

    With its inputs, the output is an `Estimate`'s layers and then that DSM's heights. The layers
    that are read out are the error and its 90% bound.
    """

    name = "surface"
    outputs = len(UNTRAINED)
    uncalibrated_layers: ClassVar[tuple[str, ...]] = ("error", "bound", "rise", "corrected bound")
    unseen_channels = 1
    least_crop = 64
    is_surface = True
    reads_candidates = True
    needs_signed_errors = True
    needs_orthos = False
    default_family = "unet"

    @property
    def question(self) -> str:
        return AbsoluteError.name

    def labels(self, error: np.ndarray, pixel_size: float) -> np.ndarray:
        return error

    def values_of(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(labels))

    def outputs_for(self, constant: float) -> list[float]:
        return UNTRAINED

    def with_inputs(self, output: Tensor, inputs: Tensor) -> Tensor:
        estimate = Estimate.of(output.contiguous(), inputs[:, -len(STACK_CHANNELS) : -1])
        return joined(estimate.layers, in_metres(inputs[:, -1:].detach()))

    def losses(self, output: Tensor, targets: Tensor, loss: Loss) -> Tensor:
        error, others = Estimate(output[:, :-1]).losses(output[:, -1:], targets[:, None])
        return _WEIGHT_OF_ERROR * self._misses(error[:, 0], targets.abs(), loss) + others[:, 0]

    def describe_loss(self, loss: str, is_own: bool = False) -> str:
        return f"the fused height's miss + the bounds' losses + {_WEIGHT_OF_ERROR:g} x {loss}"

    def read_out(self, output: Tensor, largest: float) -> Tensor:
        return joined(*Estimate(output[:, :-1]).errors(output[:, -1:]))

    def corrections(self, output: Tensor, is_vote: bool = False) -> Tensor:
        """Give the metres to add to the DSM, and the distance from there that holds 90%.

        They are for a corrected DSM, or else for its vote in a fusion.
        """
        return joined(*Estimate(output[:, :-1]).moved(output[:, -1:], not is_vote))

    def uncalibrated(self, output: Tensor, largest: float) -> Tensor:
        return joined(self.read_out(output, largest), self.corrections(output))

    def predicts_mean(self, loss: str) -> bool:
        return False

    def band_units(self, loss: str, bound: Bound | None) -> dict[str, str]:
        return super().band_units(loss, bound) | {"chance of being within 1 m": "1"}

    def _chance(self, layers: np.ndarray, bound: Bound | None) -> np.ndarray:
        return chance_within_1m(layers[0], bound.of_layers(layers) if bound else layers[1])

    def bands(self, layers: np.ndarray, bound: Bound | None) -> np.ndarray:
        return np.concatenate([super().bands(layers, bound), self._chance(layers, bound)[None]])

    def doubt(self, layers: np.ndarray, least_error: np.ndarray) -> None:
        super().doubt(layers, least_error)
        np.maximum(layers[1], 2 * least_error, out=layers[1])


class MixtureSurface(Surface):
    """How a saved `surface` model with the channels `candidate.*` is read. None is trained.

    The output is a mixture's, and then the logarithm of a factor on its typical distance. A third
    layer has the mixture's mass within 1 m.
    """

    outputs = mixture.OUTPUTS + 1
    uncalibrated_layers = ("error", "bound", "chance", "rise", "corrected bound")
    unseen_channels = 0

    def with_inputs(self, output: Tensor, inputs: Tensor) -> Tensor:
        return joined(output, inputs[:, -len(mixture.CANDIDATE_CHANNELS) :])

    def _mixture(self, output: Tensor) -> mixture.Mixture:
        return mixture.Mixture.of(output[:, : mixture.OUTPUTS], output[:, self.outputs :])

    def read_out(self, output: Tensor, largest: float) -> Tensor:
        truth = self._mixture(output)
        factor = output[:, self.outputs - 1 : self.outputs].clamp(-3, 3).exp()
        error = (factor * truth.typical_distance() * truth.distance(0.5)).sqrt()
        return joined(error, truth.distance(0.9), truth.chance_within(1))

    def corrections(self, output: Tensor, is_vote: bool = False) -> Tensor:
        truth = self._mixture(output)
        # A corrected height stays unless the truth lies to one side of it with a chance of 60%.
        rise = truth.nearest_likely(0 if is_vote else 0.1)
        # Ground between clouds can look like a deep pit, so it stays where it was measured.
        rise = rise.masked_fill(mixture.is_far_above_every_dsm(rise, output[:, self.outputs :]), 0)
        return joined(rise, truth.distance(0.9, rise))

    def _chance(self, layers: np.ndarray, bound: Bound | None) -> np.ndarray:
        return np.asarray(layers[2])

    def doubt(self, layers: np.ndarray, least_error: np.ndarray) -> None:
        super().doubt(layers, least_error)
        np.minimum(layers[2], 1 / (1 + least_error), out=layers[2])


def _steepness(values: np.ndarray, axis: int) -> np.ndarray:
    """Give the mean size of the steps to both neighbours, or to the one that is known."""
    steps = np.abs(np.diff(values, axis=axis, prepend=np.nan, append=np.nan))
    before = np.delete(steps, -1, axis)
    after = np.delete(steps, 0, axis)
    return np.asarray((np.fmin(before, after) + np.fmax(before, after)) / 2)


class GradientError(_Size):
    name = "gradient"
    quantity = "gradient error"
    unit = "m/m"
    label = "error gradient (m/m)"

    def values(self, error: np.ndarray, pixel_size: float) -> np.ndarray:
        # The difference of two surfaces' gradients is the gradient of their difference.
        slopes = np.hypot(_steepness(error, 0), _steepness(error, 1))
        return np.asarray(slopes / np.float64(pixel_size))


class LargeError(Target):
    """Whether the error is above the threshold. The output is a logit, and the skill Brier's."""

    name = "class"
    quantity = "large error"
    unit = "1"
    label = "chance of a large error"
    has_bound = False
    best_constant_name = "share"
    tree_objective = "binary"
    planted_constant = 0.5

    def values(self, error: np.ndarray, pixel_size: float) -> np.ndarray:
        return np.where(np.isfinite(error), np.abs(error) > self.threshold, np.nan)

    def planted(self, pattern: np.ndarray) -> np.ndarray:
        return pattern > 0

    def is_one_class(self, constant: float) -> bool:
        return not 0.005 < constant < 0.995

    def outputs_for(self, constant: float) -> list[float]:
        constant = max(constant, 1e-3)
        return [math.log(constant / max(1 - constant, 1e-3))]

    def losses(self, output: Tensor, targets: Tensor, loss: Loss) -> Tensor:
        """Give the cross-entropy whatever the genome's loss, unless the user has their own."""
        from torch.nn import functional

        if callable(loss):
            return loss(output[:, 0].sigmoid(), targets)
        return functional.binary_cross_entropy_with_logits(output[:, 0], targets, reduction="none")

    def describe_loss(self, loss: str, is_own: bool = False) -> str:
        return loss if is_own else "cross-entropy"

    def read_out(self, output: Tensor, largest: float) -> Tensor:
        return output.sigmoid()

    def to_trees(self, values: np.ndarray) -> np.ndarray:
        return values

    def from_trees(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    @property
    def question(self) -> str:
        return f"{self.name} {self.threshold:g}"

    @property
    def large(self) -> float:
        return 0.5

    def best_constant(self, values: np.ndarray) -> float:
        return float(np.mean(values))

    def misses(self, predictions: np.ndarray | float, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.square(predictions - values))

    def predicts_mean(self, loss: str) -> bool:
        return False

    def band_units(self, loss: str, bound: Bound | None) -> dict[str, str]:
        return {f"probability of absolute error above {self.threshold:g} m": self.unit}

    def share_within_1m(self, mean_prediction: float) -> float | None:
        return 1 - mean_prediction if self.threshold == 1 else None


def make_target(name: str, threshold: float, channels: Sequence[str] = ()) -> Target:
    """Make a target by name. A saved model's `channels` tell which kind of `surface` it is."""
    return (MixtureSurface if mixture.is_mixture(channels) else TARGETS[name])(threshold)
