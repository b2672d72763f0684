"""A model's ratings, corrections and fusion against LiDAR, beside rivals that need no model.

python -m benchmarks.surface MODEL SCENES.csv [--without ID ...] [--parts PART ...] [--rivals]

The DSMs must come registered to their LiDAR, since only the median difference is removed. Errors
are computed here with rasterio and numpy, apart from the product. Skill is against the best
constant of the scored DSM itself, and each figure is a mean over DSMs. `widen` is the factor with
which a bound would hold for 90% of the pixels.
"""

import argparse
import csv
import json
import logging
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import rasterio
from rasterio.warp import Resampling, reproject
from scipy import stats

import delemera
from delemera.geodata.statistics import Ranked
from delemera.model.folder import Model

Row = dict[str, str]
Figures = dict[str, float]
PARTS = ("together", "alone", "fused")
_FILES = ("dsm", "truth", "left", "right")


def rows_of(table: Path) -> list[Row]:
    with table.open() as stream:
        return [
            {"id": row["id"]} | {k: str(table.parent / row[k]) for k in _FILES if row.get(k)}
            for row in csv.DictReader(stream)
        ]


def band_on(path: str | Path, like: str | Path, band: int = 1) -> np.ndarray:
    with rasterio.open(like) as grid, rasterio.open(path) as source:
        values = np.full(grid.shape, np.nan, np.float32)
        reproject(
            rasterio.band(source, band),
            values,
            dst_transform=grid.transform,
            dst_crs=grid.crs,
            dst_nodata=np.nan,
            resampling=Resampling.nearest,
        )
    return values


def centred(difference: np.ndarray) -> np.ndarray:
    return np.asarray(difference - np.nanmedian(difference))


def skill(said: np.ndarray, errors: np.ndarray) -> float:
    known = np.isfinite(said + errors)
    constant = np.abs(errors[known] - np.median(errors[known])).mean()
    return float(1 - np.abs(said - errors)[known].mean() / constant)


def bound_figures(name: str, bounds: np.ndarray, errors: np.ndarray) -> Figures:
    ratios = (errors / bounds)[np.isfinite(errors + bounds)]
    return {f"{name}coverage": (ratios <= 1).mean(), f"{name}widen": np.quantile(ratios, 0.9)}


def score_map(row: Row, rated: Path, others: list[str]) -> Figures:
    dsm = row["dsm"]
    heights = band_on(dsm, dsm)
    errors = np.abs(centred(heights - band_on(row["truth"], dsm)))
    found = {"skill": skill(band_on(rated, dsm), errors), "true_error": np.nanmean(errors)}
    if others:
        median = np.nanmedian([heights + centred(band_on(o, dsm) - heights) for o in others], 0)
        distance = np.abs(heights - median)
        filled = np.where(np.isnan(distance), np.nanmedian(distance), distance)
        found["untrained_skill"] = skill(filled, errors)
        found["untrained_error"] = np.nanmean(distance)
    return found | bound_figures("", band_on(rated, dsm, 2), errors)


def score_correction(model: Model, row: Row, others: list[str], corrected: Path) -> Figures:
    dsm = row["dsm"]
    truth = band_on(row["truth"], dsm)
    left, right = row.get("left"), row.get("right")
    delemera.correct(model, dsm, corrected, others=others, left=left, right=right)
    before, after = (np.abs(centred(band_on(path, dsm) - truth)) for path in (dsm, corrected))
    found = bound_figures("corrected_", band_on(corrected, dsm, 2), after)
    return found | {"corrected_over_dsm": np.nanmean(after) / np.nanmean(before)}


def table_of(rows: list[Row], folder: Path) -> Path:
    with (folder / "scenes.csv").open("w") as stream:
        writer = csv.DictWriter(stream, ["id", "dsm", "left", "right"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return folder / "scenes.csv"


def score_dsms(model: Model, groups: list[list[Row]], every: int, folder: Path) -> Figures:
    """Rate each group of DSMs together, and correct one DSM in `every`."""
    each: list[Figures] = []
    for rows in groups:
        ratings = {r.id: r for r in delemera.rate(model, table_of(rows, folder), folder / "rated")}
        for row in rows:
            rating = ratings[row["id"]]
            others = [other["dsm"] for other in rows if other is not row]
            found = score_map(row, folder / f"rated/{rating.id}.tif", others)
            found |= {"expected_error": rating.badness, "first": rating.rank == 1}
            found["adds_nothing"] = rating.adds_to_fusion is False
            low, high = rating.expected_error_low or 0, rating.expected_error_high or 0
            found["interval_holds"] = low <= found["true_error"] <= high
            if model.fitted.prediction_target.is_surface and len(each) % every == 0:
                found |= score_correction(model, row, others, folder / "corrected.tif")
            print(rating.id, {key: round(float(v), 3) for key, v in found.items()}, flush=True)
            each.append(found)
    columns = {key: np.array([one[key] for one in each if key in one]) for key in each[0]}
    means = {key: values.mean() for key, values in columns.items()}
    for name in {"expected", "untrained"} & {key.removesuffix("_error") for key in columns}:
        order = stats.spearmanr(columns[f"{name}_error"], columns["true_error"])
        means[f"{name}_rank_correlation"] = order[0]
    return means | {key: columns[key].sum() for key in ("first", "adds_nothing")}


def percentile_30(stack: np.ndarray) -> np.ndarray:
    return Ranked.of(stack).quantile(0.3)


def bilateral(stack: np.ndarray) -> np.ndarray:
    """Iterate a bilateral filter over all DSMs, from the 30th percentile (Gomez et al. 2023)."""
    fused = percentile_30(stack)
    padded = np.pad(np.nan_to_num(stack, nan=1e4), [(0, 0), (4, 4), (4, 4)], constant_values=1e4)
    neighbours = np.lib.stride_tricks.sliding_window_view(padded, fused.shape, axis=(1, 2))
    for metres in (2.5, 2, 1.5, 1, 0.5):
        pull, weight = np.zeros_like(fused), np.full_like(fused, 1e-6)
        for down, across in np.ndindex(9, 9):
            apart = neighbours[:, down, across] - fused
            distances = np.square(apart / metres) + ((down - 4) ** 2 + (across - 4) ** 2) / 4
            weights = np.exp(-distances.clip(max=60) / 2) * (distances < 60)
            pull += (weights * apart).sum(axis=0)
            weight += weights.sum(axis=0)
        fused = fused + pull / weight
    return fused


def score_fusion(model: Model, rows: list[Row], has_rivals: bool, folder: Path) -> Figures:
    path = folder / "fused.tif"
    start = time.process_time()
    delemera.fuse(model, table_of(rows, folder), path)
    found = {"cpu_seconds": time.process_time() - start}
    truth = band_on(rows[0]["truth"], path)
    fused = band_on(path, path)
    # The rivals' DSMs keep the registration that they came with, and share one level.
    stack = np.stack([band_on(row["dsm"], path) for row in rows])
    stack -= np.nanmedian(stack - np.nanmedian(stack, 0), axis=(1, 2), keepdims=True)
    fusions = {"median": np.nanmedian(stack, 0), "fused": fused}
    if has_rivals:
        fusions |= {rival.__name__: rival(stack) for rival in (percentile_30, bilateral)}
    shared = np.isfinite(fused + fusions["median"] + truth)
    errors = {n: np.abs(centred((heights - truth)[shared])) for n, heights in fusions.items()}
    for name, values in errors.items():
        found[f"{name}_over_median"] = values.mean() / errors["median"].mean()
        found[f"{name}_within_1m"] = (values <= 1).mean()
    if model.fitted.prediction_target.is_surface:
        found |= bound_figures("", band_on(path, path, 3)[shared], errors["fused"])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--without", nargs="+", default=[], help="ids that end so are left out")
    parser.add_argument("--every", type=int, default=4, help="correct one DSM in so many")
    parser.add_argument("--rivals", action="store_true", help="also the slow untrained fusions")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", "All-NaN slice|Mean of empty slice")
    model = delemera.load_model(arguments.model)
    rows = rows_of(arguments.scenes.absolute())
    rows = [row for row in rows if not row["id"].endswith(tuple(arguments.without))]
    found = {}
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as name:
            if part == "fused":
                figures = score_fusion(model, rows, arguments.rivals, Path(name))
            else:
                groups = [rows] if part == "together" else [[row] for row in rows]
                figures = score_dsms(model, groups, arguments.every, Path(name))
        found[part] = {key: round(float(value), 3) for key, value in figures.items()}
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
