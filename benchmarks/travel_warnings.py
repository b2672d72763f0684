"""Which DSMs draw a warning, beside how well they were rated, and what a hillside does to skill.

python -m benchmarks.travel_warnings DATA WORK [--seeds 101 102 103] [--tflop 6.5]

It uses the models that benchmarks.travel left in WORK, and `delemera.predict` on whole DSMs. A
DSM's skill is against its site's best constant. Above 0.05 it counts as rated usefully.
"""

import json
import logging
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import numpy as np
import rasterio

import delemera
from benchmarks.commands import workflow
from benchmarks.sites.training import Setup, parser_for
from delemera.core.layout import Layout
from delemera.inputs.scene_table import Scene, read_scene_table
from delemera.model.folder import Model, load_model

_USEFUL = 0.05
_CHANGED_DSMS = 2
_TABLES = {"sgm": "sgm.csv", "whu_tlc": "whu_tlc/scenes.csv"}
# From the heights, and the metres east of the middle. None of them changes the DSM's error.
CHANGES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "as it is": lambda heights, east: heights,
    "raised 300 m, on a 10% slope": lambda heights, east: heights + 300 + east / 10,
    "on a 10% slope": lambda heights, east: heights + east / 10,
    "raised 10 m": lambda heights, east: heights + 10,
    "in feet": lambda heights, east: heights / 0.3048,
}


@dataclass(frozen=True)
class Rated:
    model: str
    dsm: str
    change: str
    skill: float
    warnings: list[str]


@cache
def _errors(path: Path) -> np.ndarray:
    with rasterio.open(path) as raster:
        return np.abs(np.asarray(raster.read(1)))


class Site:
    def __init__(self, data: Path, work: Path, table: str, name: str | None = None) -> None:
        self._layout = Layout(work / table / "results")
        if not self._layout.scene_table().exists():
            workflow(work / table, {"scenes": str(data / _TABLES[table])}, "--", "errors")
        scenes = read_scene_table(data / _TABLES[table]).scenes.values()
        self.scenes = [scene for scene in scenes if name in (None, scene.site)]
        errors = [_errors(self._layout.errors(scene.id)).ravel() for scene in self.scenes]
        self._constant = np.nanmedian(np.concatenate(errors))

    def rate(self, model: Model, scene: Scene, change: str) -> tuple[float, list[str]]:
        with tempfile.TemporaryDirectory() as folder, rasterio.open(scene.dsm.path) as given:
            dsm = Path(folder, "dsm.tif")
            output = Path(folder, "rated.tif")
            east = (np.arange(given.width) - given.width / 2) * given.res[0]
            heights = CHANGES[change](given.read(1, masked=True).filled(np.nan), east)
            with rasterio.open(dsm, "w", **given.profile | {"nodata": np.nan}) as changed:
                changed.write(heights.astype(np.float32), 1)
            warnings = delemera.predict(model, dsm, output, **scene.orthos)
            with rasterio.open(output) as rated:
                said = rated.read(1)
        errors = np.where(np.isfinite(said), _errors(self._layout.errors(scene.id)), np.nan)
        skill = 1 - np.nanmean(np.abs(said - errors)) / np.nanmean(np.abs(self._constant - errors))
        return float(skill), [warning.removeprefix(f"{dsm}: ") for warning in warnings]


def _cases(data: Path, work: Path) -> Iterator[tuple[Setup, Site, Scene, str]]:
    home, away = (Site(data, work, "sgm", name) for name in ("san_fernando", "explorer"))
    hills = Site(data, work, "whu_tlc")
    for variant in ("global", "local"):
        setup = Setup("sgm", variant, away="explorer")
        for site in (away, hills):
            yield from ((setup, site, scene, "as it is") for scene in site.scenes)
        for scene in home.scenes[:_CHANGED_DSMS]:
            yield from ((setup, home, scene, change) for change in CHANGES)
    back = Setup("sgm", "local", away="san_fernando")
    yield from ((back, home, scene, "as it is") for scene in home.scenes)


def _share_warned(rated: list[Rated]) -> str:
    return f"{sum(bool(one.warnings) for one in rated)} of {len(rated)}"


def main() -> None:
    given = parser_for(__doc__).parse_args()
    rated = list[Rated]()
    logging.disable(logging.WARNING)
    for seed in given.seeds:
        for setup, site, scene, change in _cases(given.data, given.work):
            model = load_model(setup.model(given.work, seed, given.tflop))
            rated.append(Rated(setup.name, scene.id, change, *site.rate(model, scene, change)))
            print(seed, asdict(rated[-1]), flush=True)
    changed = {one.dsm for one in rated if one.change != "as it is"}
    skills: dict[str, list[float]] = {}
    for one in (one for one in rated if one.dsm in changed):
        skills.setdefault(f"{one.model}, {one.change}", []).append(one.skill)
    result = {
        "warned_of_the_worse_than_a_constant": _share_warned([r for r in rated if r.skill < 0]),
        "warned_of_the_useful": _share_warned([r for r in rated if r.skill > _USEFUL]),
        "skill": {name: round(float(np.mean(each)), 3) for name, each in skills.items()},
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
