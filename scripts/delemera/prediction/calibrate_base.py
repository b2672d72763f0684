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
from delemera.model.calibration import coverage, fit_bound
from delemera.model.folder import load_model, save_model
from delemera.prediction.dsm_table import DsmTable
from delemera.prediction.evaluate import score_sites
from delemera.prediction.mapper import open_mapper
from delemera.prediction.products import Uncalibrated


def calibrate_base(tables: list[Path]) -> None:
    model = load_model(BASE_MODEL)
    pool = ThreadPool.of()
    samples = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_mapper(model, False, "cpu", pool, Path(scratch, "model"), Uncalibrated) as mapper,
    ):
        for table in tables:
            for how, is_alone in (("together", False), ("alone", True)):
                beside = Path(scratch, "maps")
                scorer = score_sites(mapper, DsmTable(table), Settings(), beside, pool, is_alone)
                samples[f"{table}, {how}"], _ = scorer.sample()
    bound = fit_bound(model.fitted.prediction_target, *samples.values())
    description = replace(model.description, bound=bound)
    save_model(BASE_MODEL, description, model.network, model.code_folder)
    for name, sample in samples.items():
        print(f"{name}: the bound holds for {coverage(bound, sample):.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    calibrate_base(parser.parse_args().tables)
