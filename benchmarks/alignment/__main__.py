"""How well a DSM is placed on its LiDAR, by us and by xdem with the LiDAR as its reference.

python -m benchmarks.alignment DATA [--trials ...] [--methods ...] [--each N]

DATA holds the folders san_fernando, explorer and mp1. `then_icp` and `then_lzd` start from
`nuth_kaab`'s shift, and their seconds leave it out.

planted: faults are put into real DSMs. A miss is how far the estimate's change is from the fault.
nmad: what is left on real DSMs at each method's place, with one bilinear resampler for all.
generated: the distance from the true position, which is known only on generated scenes.
"""

import argparse
import json
import logging
import math
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import cheap_site
from benchmarks.alignment import plants
from benchmarks.alignment.methods import METHODS, Found
from benchmarks.faults import sites
from delemera.config.geodata import GridSettings
from delemera.core.files import Record, read_record
from delemera.core.layout import Layout
from delemera.geodata.truth import grid_site
from delemera.inputs.sources import Source

# xdem's settings were chosen on the first. The second is nearly all noise.
_LEFT_OUT = ("san_fernando/sgm/15_16_dsm.tif", "san_fernando/sgm/06_08_dsm.tif")
_PATTERNS = {"san_fernando": "sgm/*_dsm.tif", "explorer": "sgm/*_dsm.tif", "mp1": "*median*.tif"}
_TRIALS = ("planted", "nmad", "generated")


class Runs:
    """Runs each method once on each pair of files, and keeps its CPU seconds."""

    def __init__(self, methods: list[str], folder: Path) -> None:
        self.methods = methods
        self.folder = folder
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self._found: dict[tuple[str, Path], Found | None] = {}

    def found(self, method: str, truth: Path, dsm: Path) -> Found | None:
        if (method, dsm) not in self._found:
            start = time.process_time()
            self._found[method, dsm] = METHODS[method](truth, dsm, self.folder)
            self.seconds[method].append(time.process_time() - start)
        return self._found[method, dsm]


def real_pairs(data: Path, each: int) -> Iterator[tuple[Path, Path]]:
    """Up to `each` DSMs of each site, evenly spread over their names, with their truth."""
    for site, pattern in _PATTERNS.items():
        dsms = sorted(set((data / site).glob(pattern)) - {data / name for name in _LEFT_OUT})
        for index in np.linspace(0, len(dsms), min(each, len(dsms)), endpoint=False):
            yield data / site / "lidar_dsm.tif", dsms[int(index)]


def _summary(values: list[float]) -> Record:
    median = round(float(np.median(values)), 4)
    worst = round(max(values), 4)
    return {"cases": len(values), "median": median, "worst": worst}


def planted(runs: Runs, pairs: list[tuple[Path, Path]]) -> Record:
    misses: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number, (truth, dsm) in enumerate(pairs):
        for plant in plants.draw_plants(np.random.default_rng(number)):
            copy = plants.write_planted(dsm, plant, runs.folder / f"{number}_{plant.kind}.tif")
            for method in runs.methods:
                before = runs.found(method, truth, dsm)
                after = runs.found(method, truth, copy)
                own = plants.misses(plant, plants.centre_of(dsm), before, after)
                print(truth.parent.name, dsm.name, plant.kind, method, own, flush=True)
                for kind, miss in own.items():
                    misses[method][kind].append(miss)
    return {
        method: {
            kind: _summary(values) | {"within": sum(v <= plants.LIMITS[kind] for v in values)}
            for kind, values in by_kind.items()
        }
        for method, by_kind in misses.items()
    }


def nmad(runs: Runs, pairs: list[tuple[Path, Path]]) -> Record:
    """Only the shift is applied, and only pixels that every method's shift covers count."""
    left: dict[str, list[float]] = defaultdict(list)
    for truth, dsm in pairs:
        x, y = plants.pixel_centres(dsm)
        centre = plants.centre_of(dsm)
        errors = {}
        for method in ("unmoved", *runs.methods):
            found = None if method == "unmoved" else runs.found(method, truth, dsm)
            dx, dy = np.subtract(centre, ~found.place * centre) if found else (0, 0)
            under = plants.heights_at(truth, x - dx, y - dy, order=1)
            errors[method] = plants.read_heights(dsm)[0] - under
        is_common = np.isfinite(sum(errors.values()))
        for method, error in errors.items():
            deviations = np.abs(error[is_common] - np.median(error[is_common]))
            left[method].append(round(1.4826 * float(np.median(deviations)), 4))
    return {method: {"mean": np.mean(each), "each": each} for method, each in left.items()}


def _generated_scenes(folder: Path) -> Iterator[tuple[str, Path, Path, Record]]:
    """The kind of ground, its gridded truth, a DSM and its shift."""
    town = sites.town(folder / "town", seed=1)
    for scene in town.scenes.values():
        shift = read_record(Path(f"{scene.dsm.path}.json"))
        yield "matched_town", town.layout.truth(scene.site), Path(scene.dsm.path), shift
    site = folder / "houses"
    layout = Layout(folder / "houses/results")
    shifts = cheap_site.write_site(site, scenes=4, side=512, points=400_000)
    grid_site(layout, "site", Source("truth", str(site / "lidar.laz")), GridSettings(), True)
    for name, shift in shifts.items():
        yield "noisy_houses", layout.truth("site"), site / f"dsm/{name}.tif", shift


def generated(runs: Runs) -> Record:
    misses: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for ground, truth, dsm, shift in _generated_scenes(runs.folder):
        centre = plants.centre_of(dsm)
        for method in runs.methods:
            found = runs.found(method, truth, dsm)
            moved = np.subtract(centre, ~found.place * centre) if found else (math.inf, 0)
            misses[ground][method].append(math.dist(moved, (shift["dx"], shift["dy"])))
    return {
        ground: {method: _summary(values) for method, values in by_method.items()}
        for ground, by_method in misses.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", nargs="+", choices=_TRIALS, default=_TRIALS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--each", type=int, default=2, help="the most DSMs of a site")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    pairs = list(real_pairs(arguments.data.resolve(), arguments.each))
    with tempfile.TemporaryDirectory() as folder:
        runs = Runs(arguments.methods, Path(folder))
        trials = {
            "planted": lambda: planted(runs, pairs),
            "nmad": lambda: nmad(runs, pairs),
            "generated": lambda: generated(runs),
        }
        result = {name: trials[name]() for name in arguments.trials}
    seconds = {method: round(float(np.median(each)), 2) for method, each in runs.seconds.items()}
    print(json.dumps(result | {"median_cpu_seconds": seconds}, indent=2))


if __name__ == "__main__":
    main()
