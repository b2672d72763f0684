"""A variant's chips as its network gets them, for the user's own inspection."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from delemera.core.errors import DelemeraError, InputError
from delemera.core.layout import Layout
from delemera.core.records import load
from delemera.dataset.bands import LabelledChip
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.preprocessing import Preprocessing
from delemera.dataset.splits import SPLITS
from delemera.dataset.store import ChipStore
from delemera.dataset.variant_code import code_folder


@dataclass(frozen=True)
class NetworkChip:
    """`inputs` is (channel, y, x) and `target` is (y, x), with NaN where it is unknown.

    `index` is its place along `chip` in `open_chips`.
    """

    index: int
    scene: str
    channels: list[str]
    inputs: np.ndarray
    target: np.ndarray


def network_inputs(
    results: str | PathLike[str], variant: str, split: str = "train", *, trust_code: bool = False
) -> Iterator[NetworkChip]:
    """Yield each chip of a split, after the variant's steps and normalisation."""
    layout = Layout(Path(results))
    if split not in SPLITS:
        raise DelemeraError(f"There is no split `{split}`. Choose from {', '.join(SPLITS)}.")
    path = layout.normalization(variant)
    if not path.is_file():
        names = ", ".join(sorted(file.stem for file in path.parent.glob("*.json"))) or "none"
        remedy = f"The fitted variants are: {names}. Choose one, or run the `normalize` target."
        raise InputError(path, "no such file", remedy)
    fitted = load(FittedVariant, path)
    folder = code_folder(layout.root, fitted.code)
    if fitted.steps and not trust_code:
        uses = ", ".join(step.code.use for step in fitted.steps)
        remedy = "If you trust them, pass `trust_code=True`."
        raise InputError(folder, f"holds code that variant `{variant}` would run ({uses})", remedy)
    store = ChipStore(layout.chips(), fitted.split, fitted.context)
    if store.digest != fitted.chips_digest:
        raise InputError(path, "was fitted on other chips", "Run the `normalize` target again.")
    preprocessing = Preprocessing(fitted, folder)
    indices = store.indices(split)

    def prepared(index: int, chip: LabelledChip) -> NetworkChip:
        arrays = preprocessing.inputs(chip), preprocessing.target(chip)
        return NetworkChip(index, str(store.scenes[index]), fitted.channels, *arrays)

    return map(prepared, indices.tolist(), store.chips(indices))
