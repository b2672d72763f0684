"""Chips that are ready to train on, and a place for them on a node's own disk."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

_SPARE_BYTES = 2**31


@dataclass(frozen=True)
class Example:
    """`layers` is the inputs and then the target, so that one crop cuts both.

    `fewer_others` is what may take the place of the `others` channels, in a chip that trains.
    """

    layers: np.ndarray
    heights: np.ndarray
    counted: np.ndarray
    fewer_others: np.ndarray

    def crop(self, top: int, left: int, side: int, subset: int) -> np.ndarray:
        """A `subset` past those in `fewer_others` keeps all of the companions."""
        place = np.s_[:, top : top + side, left : left + side]
        crop = self.layers[place]
        if subset < len(self.fewer_others):
            crop, fewer = crop.copy(), self.fewer_others[subset][place]
            crop[-1 - len(fewer) : -1] = fewer
        return crop


class StagedExamples:
    """Plain arrays, a file for each chip, written by whichever of a node's processes is first.

    It is only a cache: a chip that is not here, or does not fit, is decoded again.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, index: int) -> Example | None:
        with (
            suppress(OSError, ValueError, EOFError),
            (self._folder / str(index)).open("rb") as file,
        ):
            return Example(*(np.load(file) for _ in fields(Example)))
        return None

    def write(self, examples: dict[int, Example]) -> None:
        partial = self._folder / f".{os.getpid()}.partial"
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            if shutil.disk_usage(self._folder).free < _SPARE_BYTES:
                return
            for index, example in examples.items():
                with partial.open("wb") as file:
                    for part in fields(Example):
                        np.save(file, getattr(example, part.name))
                partial.replace(self._folder / str(index))
