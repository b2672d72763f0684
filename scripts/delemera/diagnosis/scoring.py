"""A network and its rivals on the same test pixels, and where the network fails."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from delemera.dataset.fitted import FittedVariant
from delemera.diagnosis.held_out import Predicted, predicted
from delemera.diagnosis.records import Breakdown, GroupScores, Tested
from delemera.diagnosis.simple_baselines import SimpleBaselines
from delemera.diagnosis.trees import Trees, raw_view
from delemera.model.predictor import Predictor
from delemera.training.data import VariantData
from delemera.training.scores import Scores, skill

_CURVE_STRIDE = 20
_SIZE_EDGES, _BLUNDER_METRES = (1, 5, 20), 20
_SIZES = ("under 1", "1 to 5", "5 to 20", "over 20")
_REFERENCE_CHIP_PIXELS, _REFERENCE_PIXELS = 2**24, 2**19


class _Tally:
    """One predictor's scores, chip by chip."""

    def __init__(self, fitted: FittedVariant) -> None:
        self._goal, self._constant = fitted.goal, fitted.baselines.constant
        self._scores, self._moderate = Scores.of(fitted), np.zeros(2)
        self._blocks: dict[str, float] = defaultdict(float)

    def add(self, block: str, said: np.ndarray, targets: np.ndarray, errors: np.ndarray) -> None:
        self._scores.add(said, targets)
        self._blocks[block] += self._goal.error_sum(said, targets)
        moderate = np.where(np.abs(errors) <= _BLUNDER_METRES, targets, np.nan)
        self._moderate += [self._goal.error_sum(one, moderate) for one in (said, self._constant)]

    def tested(self) -> Tested:
        curves = self._scores.curves().items()
        return Tested(
            self._scores.record(),
            dict(self._blocks),
            {name: values[::_CURVE_STRIDE].round(5).tolist() for name, values in curves},
            skill(*self._moderate.tolist()),
        )


class _Groups:
    def __init__(self, fitted: FittedVariant) -> None:
        self._goal, self._constant = fitted.goal, fitted.baselines.constant
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(4))

    def add(self, group: str, said: np.ndarray, targets: np.ndarray) -> None:
        if targets.size:
            errors = [self._goal.error_sum(one, targets) for one in (said, self._constant)]
            self._sums[group] += [*errors, np.abs(said - targets).sum(), targets.size]

    def scores(self) -> dict[str, GroupScores]:
        sums = {group: values.tolist() for group, values in self._sums.items()}
        return {
            group: GroupScores(skill(error, constant_error), absolute / pixels, int(pixels))
            for group, (error, constant_error, absolute, pixels) in sums.items()
        }


def _test_chips(
    predictor: Predictor, data: VariantData, most: int | None
) -> Iterator[tuple[Predicted, np.ndarray, np.ndarray]]:
    """Each with its target, and the mask of the pixels that count."""
    for found in predicted(predictor, data, data.store.sample("test", most)):
        targets = data.preprocessing.target(found.chip)
        if (known := np.isfinite(targets) & found.chip.counted).any():
            yield found, targets, known


def score_test_ground(
    predictor: Predictor, data: VariantData, most_chips: int | None, simple: SimpleBaselines | None
) -> tuple[dict[str, Tested], Breakdown]:
    """For "network" and each baseline."""
    tallies: dict[str, _Tally] = defaultdict(lambda: _Tally(data.fitted))
    scenes, sites, sizes = (_Groups(data.fitted) for _ in range(3))
    for found, all_targets, known in _test_chips(predictor, data, most_chips):
        targets, errors, said = all_targets[known], found.chip.error[known], found.values[known]
        predictions = {"network": found.values} | (simple.predict(found.chip) if simple else {})
        for name, values in predictions.items():
            tallies[name].add(found.block, values[known], targets, errors)
        scenes.add(str(data.store.scenes[found.index]), said, targets)
        sites.add(str(data.store.sites[found.index]), said, targets)
        size_of = np.searchsorted(_SIZE_EDGES, np.abs(errors))
        for number, size in enumerate(_SIZES):
            sizes.add(size, said[size_of == number], targets[size_of == number])
    by_size = {size: scores for size in _SIZES if (scores := sizes.scores().get(size))}
    breakdown = Breakdown(scenes.scores(), sites.scores(), by_size)
    return {name: tally.tested() for name, tally in tallies.items()}, breakdown


def score_references(predictor: Predictor, data: VariantData) -> dict[str, Tested]:
    """The network, the constant and the trees, on as many test pixels as trees can soon predict."""
    fitted, store, preprocessing = data.fitted, data.store, data.preprocessing
    learners = {"trees": Trees(store, preprocessing, preprocessing.normalized)}
    # Otherwise the raw chips are the variant's own inputs.
    if fitted.steps or fitted.normalize not in ("global", "none"):
        learners["raw_trees"] = Trees(store, preprocessing, raw_view(preprocessing))
    most, rng = 1 + _REFERENCE_CHIP_PIXELS // store.size**2, np.random.default_rng(0)
    share = _REFERENCE_PIXELS / (len(store.sample("test", most)) * store.size**2)
    tallies: dict[str, _Tally] = defaultdict(lambda: _Tally(fitted))
    for found, targets, known in _test_chips(predictor, data, most):
        if not (kept := known & (rng.random(known.shape) < share)).any():
            continue
        predictions = {name: trees.predict(found.chip, kept) for name, trees in learners.items()}
        predictions["network"] = found.values[kept]
        predictions["constant"] = np.full(kept.sum(), fitted.baselines.constant)
        for name, said in predictions.items():
            tallies[name].add(found.block, said, targets[kept], found.chip.error[kept])
    tested = {name: tally.tested() for name, tally in tallies.items()}
    return {"raw_trees": tested["trees"]} | tested if tested else {}
