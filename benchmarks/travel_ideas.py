"""What else might help `local` travel, and what a buffer takes from its skill.

python -m benchmarks.travel_ideas DATA WORK [--seeds 101 102 103] [--tflop 6.5] [--only PART]

It starts from the models that benchmarks.travel left in WORK. Each network trains on San Fernando.
The ideas are scored on both sites' validation ground alone.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.searching.fixed import FIXED
from benchmarks.sites.pixels import Pixels
from benchmarks.sites.training import Setup, parser_for, trained
from delemera.dataset.bands import HEIGHTS, ORTHOS, LabelledChip, level_of
from delemera.model.folder import load_model
from delemera.training.data import DataSource, VariantData

SETUP, BUFFER_METRES = Setup("sgm", "local", away="explorer"), 10.0
_WIDER = FIXED | {"encoder": [[2]] * 3, "decoder": [[2]] * 3, "batch_size": 4}
Change = Callable[[LabelledChip, float], LabelledChip]


def _height_scale(chip: LabelledChip, factor: float) -> LabelledChip:
    level = chip.context[level_of(HEIGHTS)]
    heights = level + (chip.heights - level) * factor
    return replace(chip, bands=chip.bands | {HEIGHTS: heights}, error=chip.error * factor)


def _contrast(chip: LabelledChip, factor: float) -> LabelledChip:
    levels = {side: chip.context[level_of(side)] for side in ORTHOS}
    orthos = {side: mean + (chip.bands[side] - mean) * factor for side, mean in levels.items()}
    return replace(chip, bands=chip.bands | orthos)


def _pixel_size(chip: LabelledChip, factor: float) -> LabelledChip:
    side = len(chip.error)
    zoom = cv2.getRotationMatrix2D((side / 2, side / 2), 0, factor)

    def zoomed(values: np.ndarray) -> np.ndarray:
        options = {"flags": cv2.INTER_NEAREST, "borderMode": cv2.BORDER_REFLECT}
        return np.asarray(cv2.warpAffine(values, zoom, (side, side), **options))

    bands, context = ({k: zoomed(v) for k, v in one.items()} for one in (chip.bands, chip.context))
    return replace(chip, bands=bands, context=context, error=zoomed(chip.error))


class Augmented(VariantData):
    """Each training chip is changed by its own factor, from 2/3 to 3/2."""

    def __init__(self, source: DataSource, change: Change) -> None:
        super().__init__(source)
        self._change = change

    def layers(self, index: int, chip: LabelledChip) -> np.ndarray:
        if self.store.splits[index] == "train":
            chip = self._change(chip, 1.5 ** np.random.default_rng(index).uniform(-1, 1))
        return super().layers(index, chip)


def ideas(work: Path, seed: int, tflop: float) -> dict[str, float]:
    data = VariantData(source := SETUP.source(work, seed))
    plain = load_model(SETUP.model(work, seed, tflop)).predictor
    changes = {"height_scale": _height_scale, "contrast": _contrast, "pixel_size": _pixel_size}
    networks = {name: trained(Augmented(source, one), seed, tflop) for name, one in changes.items()}
    networks |= {"plain": plain, "wider_view": trained(data, seed, tflop, _WIDER, crop=32)}

    def flipped(axes: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
        return lambda inputs: np.flip(plain(np.flip(inputs, axes).copy()), axes)

    store, found = data.store, dict[str, float]()
    validates = np.array([store.split.of_block(block) == "validation" for block in store.blocks])
    for place, is_there in ("home", store.sites != SETUP.away), ("away", store.sites == SETUP.away):
        pixels = Pixels.of(store, validates & is_there)
        said = {name: pixels.by_network(one, data.preprocessing) for name, one in networks.items()}
        said["mean_of_all_five"] = np.mean(list(said.values()), axis=0)
        flips = [
            pixels.by_network(flipped(a), data.preprocessing) for a in [(-1,), (-2,), (-1, -2)]
        ]
        said["mean_of_four_flips"] = np.mean([said["plain"], *flips], axis=0)
        found |= {f"{place}_{name}": pixels.skill(values) for name, values in said.items()}
    return found


def buffer(work: Path, seed: int, tflop: float) -> dict[str, float]:
    """Validation ground has no buffer, so it shows what losing the training pixels costs alone."""
    data = VariantData(SETUP.source(work, seed, BUFFER_METRES))
    plain, buffered = load_model(SETUP.model(work, seed, tflop)), trained(data, seed, tflop)
    chips = list(data.store.chips(data.store.indices("train")))
    known = [
        sum(np.isfinite(c.error).sum() for c in chips),
        sum(np.isfinite(c.heights).sum() for c in chips),
    ]
    found = {"share_of_training_heights_with_a_target": float(known[0] / known[1])}
    for split in ("test", "validation"):
        pixels = Pixels.of(data.store, data.store.splits == split)
        without = pixels.skill(pixels.by_network(plain.predictor, plain.pipeline))
        with_it = pixels.skill(pixels.by_network(buffered, data.preprocessing))
        found[f"{split}_gain_without_buffer"] = without - with_it
    return found


def main() -> None:
    parts, parser = {"ideas": ideas, "buffer": buffer}, parser_for(__doc__)
    parser.add_argument("--only", choices=list(parts))
    given, found = parser.parse_args(), dict[str, list[float]]()
    for seed in given.seeds:
        for name in [given.only] if given.only else parts:
            print(seed, scores := parts[name](given.work, seed, given.tflop), flush=True)
            for key, value in scores.items():
                found.setdefault(key, []).append(round(value, 3))
    print(json.dumps({"seeds": given.seeds, "tflop": given.tflop, **found}))


if __name__ == "__main__":
    main()
