"""Search a scene table with the default settings for several seeds, and score the champions.

python -m benchmarks.champions SCENES.csv [--seeds 0 1 2] [--variants global] [--keep FOLDER]

The time runs from the LiDAR to the saved champions. The stock Tiramisu then trains for as long, on
the first variant.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks.commands import workflow
from benchmarks.stock_peer import stock_scores
from delemera.core.files import Record
from delemera.core.layout import Layout

_SCORES = ("skill", "mae", "iou", "ause")


def run(scenes: Path, variants: list[str], seed: int, folder: Path) -> Record:
    config = {"scenes": str(scenes), "seed": seed, "chips": {"size": 64}, "variants": variants}
    shutil.rmtree(folder / "results", ignore_errors=True)
    scores: Record = {"time": {"seconds": workflow(folder, config, "--", "search")["seconds"]}}
    for variant in variants:
        summary = json.loads((folder / f"results/search/{variant}/summary.json").read_text())
        tested = {variant: summary["test"], "height_lookup": summary["baselines"]["height_lookup"]}
        for name, found in tested.items():
            scores[name] = {score: found[score] for score in _SCORES}
    stock = stock_scores(Layout(folder / "results"), variants[0], seed, scores["time"]["seconds"])
    scores["stock"] = {key: stock[key] for key in (*_SCORES, "seconds", "steps")}
    print(seed, json.dumps(scores), flush=True)
    return scores


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.mean(known) if len(known) == len(values) else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--variants", nargs="+", default=["global"])
    parser.add_argument("--keep", type=Path, help="keep the runs here, in place of earlier ones")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        top = arguments.keep or Path(scratch)
        scenes = arguments.scenes.absolute()
        runs = [run(scenes, arguments.variants, s, top / f"seed_{s}") for s in arguments.seeds]
    result: Record = {"seeds": arguments.seeds}
    for name, scores in runs[0].items():
        each = {score: [one[name][score] for one in runs] for score in scores}
        result[name] = {s: {"mean": _mean(v), "each": v} for s, v in each.items()}
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
