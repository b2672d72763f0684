"""Fits the base model's calibration to real LiDAR. It changes no weight.

python -m delemera.prediction.calibrate_base TABLE ...

Each table has one matcher's DSMs. They are rated together, and then each alone.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from delemera.cluster.pool import ThreadPool
from delemera.config.settings import Settings
from delemera.locations import BASE_MODEL
from delemera.model.calibration import Sample, coverage, fit_bound, fit_lone_floor
from delemera.model.folder import Model, load_model, save_model
from delemera.prediction.dsm_table import DsmTable
from delemera.prediction.engine import Options
from delemera.prediction.mapper import open_mapper
from delemera.prediction.products import Uncalibrated
from delemera.prediction.site_scores import Scorer


def _samples(model: Model, tables: list[Path], is_alone: bool) -> dict[str, Sample]:
    pool = ThreadPool.of()
    samples = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_mapper(model, Options(device="cpu"), pool, Path(scratch, "m"), Uncalibrated) as mapper,
    ):
        for table in tables:
            scorer = Scorer(mapper, Settings(), pool)
            scorer.add_table(DsmTable(table), Path(scratch, "maps"), is_alone)
            samples[f"{table}, {'alone' if is_alone else 'together'}"], _ = scorer.sample()
    return samples


def _with_floor(model: Model, metres: float) -> Model:
    return replace(model, description=replace(model.description, lone_floor=metres))


def calibrate_base(tables: list[Path]) -> None:
    """Fit the packaged model's lone floor and then its bound, and save it in place."""
    model = load_model(BASE_MODEL)
    lone = _samples(_with_floor(model, 0), tables, is_alone=True).values()
    model = _with_floor(model, fit_lone_floor(*lone))
    samples = _samples(model, tables, is_alone=False) | _samples(model, tables, is_alone=True)
    bound = fit_bound(model.target, *samples.values())
    description = replace(model.description, bound=bound)
    save_model(BASE_MODEL, description, model.network, model.code_folder)
    for name, sample in samples.items():
        print(f"{name}: the bound holds for {coverage(bound, sample):.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    calibrate_base(parser.parse_args().tables)
