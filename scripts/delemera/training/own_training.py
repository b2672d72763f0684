"""The user's own loss and augmentation."""

import random
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from delemera.core.user_code import Code, LoadedCode


class OwnLoss:
    """The user's loss, with a check of what it returns."""

    def __init__(self, code: Code, folder: Path) -> None:
        self._loaded = LoadedCode(code, folder)

    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        with self._loaded.blamed():
            losses = self._loaded.object(predictions, targets, **self._loaded.code.arguments)
        if not isinstance(losses, Tensor) or losses.shape != targets.shape:
            remedy = 'Return a loss for each pixel, as `reduction="none"` does. Voids are left out.'
            raise self._loaded.error("it does not return a tensor shaped like the target", remedy)
        if predictions.requires_grad and not losses.requires_grad:
            raise self._loaded.error(
                "it has no gradient", "Compute it with torch, and detach nothing."
            )
        return losses


class OwnTraining:
    """The user's loss and augmentation, either of which may be absent."""

    def __init__(self, loss: Code | None, augment: Code | None, folder: Path) -> None:
        self.loss = OwnLoss(loss, folder) if loss else None
        self._augment = LoadedCode(augment, folder) if augment else None

    def augmented(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Pass a batch through the user's augmentation, and check what comes back."""
        loaded = self._augment
        if loaded is None:
            return inputs, targets
        # The trainer seeds torch for each step, so these repeat and resume too.
        seed = int(torch.randint(2**31, (), device=inputs.device))
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        with loaded.blamed():
            result = loaded.object(inputs, targets, **loaded.code.arguments)
        parts = result if isinstance(result, tuple | list) else ()
        shapes = [part.shape for part in parts if isinstance(part, Tensor)]
        if shapes != [inputs.shape, targets.shape]:
            remedy = "Return `inputs, target`, as tensors of the shapes that it was given."
            raise loaded.error("it does not return the crops", remedy)
        return parts[0].float(), parts[1].float()

    def rehearse(self, channels: int, side: int) -> None:
        """Try the loss and the augmentation on random crops. A fault raises `UserCodeError`."""
        _, targets = self.augmented(torch.randn(2, channels, side, side), torch.rand(2, side, side))
        if self.loss:
            self.loss(torch.rand(2, side, side, requires_grad=True), targets.nan_to_num())
