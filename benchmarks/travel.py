"""Skill at home and on a site that the network never saw, beside boosted trees on the same pixels.

python -m benchmarks.travel DATA WORK [--seeds 101 102 103] [--tflop 6.5] [--only NAME ...]

DATA holds sgm.csv and fused.csv. WORK keeps the chips, the models and each finished run. One fixed
network stands in for the search, and 6.5 TFLOP is what a default search spends.
"""

import json
import time
from pathlib import Path

import numpy as np

from benchmarks.sites.pixels import Pixels
from benchmarks.sites.training import TABLES, Setup, parser_for, prepare, save, trained
from delemera.core.files import write_text
from delemera.dataset.bands import Chip
from delemera.dataset.others import others_median
from delemera.diagnosis.rivals import Trees
from delemera.model.folder import load_model
from delemera.training.data import VariantData

SETUPS = [
    Setup("sgm", "local", away="explorer"),
    Setup("sgm", "others", away="explorer"),
    Setup("sgm", "others", away="san_fernando"),
    *(Setup("fused", "local", away=site) for site in TABLES["fused"][0]),
    Setup("sgm", "local", away="san_fernando"),
    Setup("sgm", "global", away="explorer"),
]


def _distance_from_others(chip: Chip, mask: np.ndarray, constant: float) -> np.ndarray:
    return np.nan_to_num(np.abs(chip.heights - others_median(chip))[mask], nan=constant)


def run(setup: Setup, work: Path, seed: int, tflop: float) -> dict[str, float]:
    """At home, skill is against the training constant, and away against the site's own."""
    data = VariantData(setup.source(work, seed))
    started = time.process_time()
    store = data.store
    preprocessing = data.preprocessing
    constant = data.fitted.baselines.constant
    predictor = trained(data, seed, tflop)
    found = {"training_cpu_seconds": time.process_time() - started}
    save(predictor, data, setup.model(work, seed, tflop))
    bound = load_model(setup.model(work, seed, tflop)).description.bound
    assert bound, "`save` calibrates the model"
    trees = Trees(store, preprocessing, preprocessing.normalized)
    for place, wanted, against in [
        ("home", store.splits == "test", constant),
        ("away", store.sites == setup.away, None),
    ]:
        pixels = Pixels.of(store, wanted)
        said = {"network": pixels.by_network(predictor, preprocessing)}
        said["trees"] = pixels.by_chip(trees.predict)
        if data.fitted.reads_others:
            said["distance"] = pixels.by_chip(
                lambda chip, mask: _distance_from_others(chip, mask, constant)
            )
            for count in (0, 2):
                fewer = pixels.with_companions(store, count, seed)
                said[f"{count}_companions"] = fewer.by_network(predictor, preprocessing)
        found |= {f"{place}_{name}": pixels.skill(one, against) for name, one in said.items()}
        found[f"{place}_coverage"] = float(np.mean(pixels.errors <= bound.above(said["network"])))
    return found


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=[setup.name for setup in SETUPS])
    given = parser.parse_args()
    runs: dict[str, list[dict[str, float]]] = {}
    for seed in given.seeds:
        for setup in (one for one in SETUPS if not given.only or one.name in given.only):
            kept = given.work / "runs" / f"{setup.name}-{seed}-{given.tflop:g}.json"
            if not kept.exists():
                prepare(given.data, given.work, setup.table)
                write_text(kept, json.dumps(run(setup, given.work, seed, given.tflop)))
            runs.setdefault(setup.name, []).append(found := json.loads(kept.read_text()))
            print(setup.name, seed, {key: round(v, 3) for key, v in found.items()}, flush=True)
    means = {
        name: {key: round(float(np.mean([one[key] for one in each])), 3) for key in each[0]}
        for name, each in runs.items()
    }
    print(json.dumps({"seeds": given.seeds, "tflop": given.tflop, **means}, indent=2))


if __name__ == "__main__":
    main()
