"""A network's errors on each site, beside those of the site's own best constant.

The training constant suits the training sites. Elsewhere it may be so poor that beating it is easy.
"""

from collections import defaultdict

import numpy as np

from delemera.diagnosis.held_out import predicted
from delemera.diagnosis.records import SiteErrors
from delemera.model.predictor import Predictor
from delemera.training.data import VariantData

_CONSTANT_PIXELS = 2**22


def _own_constant(data: VariantData, indices: np.ndarray) -> float:
    rng, share = np.random.default_rng(0), _CONSTANT_PIXELS / (len(indices) * data.size**2)
    samples = []
    for chip in data.store.chips(indices):
        targets = data.preprocessing.target(chip)
        is_drawn = rng.random(targets.shape) < share
        samples.append(targets[np.isfinite(targets) & chip.counted & is_drawn])
    targets = np.concatenate(samples)
    return data.fitted.goal.best_constant(targets) if targets.size else 0.0


def errors_by_site(
    predictor: Predictor, data: VariantData, split: str, most_chips: int | None
) -> dict[str, SiteErrors]:
    goal, chosen, found = data.fitted.goal, data.store.sample(split, most_chips), {}
    for site in np.unique(data.store.sites[chosen]).tolist():
        indices = chosen[data.store.sites[chosen] == site]
        constants = _own_constant(data, indices), data.fitted.baselines.constant
        blocks: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
        absolute, pixels = 0.0, 0
        for one in predicted(predictor, data, indices):
            targets = data.preprocessing.target(one.chip)
            if (known := np.isfinite(targets) & one.chip.counted).any():
                said, targets = one.values[known], targets[known]
                blocks[one.block] += [goal.error_sum(each, targets) for each in (said, *constants)]
                absolute += float(np.abs(said - targets).sum(dtype=np.float64))
                pixels += targets.size
        if pixels:
            sums = {block: tuple(values.tolist()) for block, values in blocks.items()}
            found[site] = SiteErrors(sums, absolute, pixels)
    return found
