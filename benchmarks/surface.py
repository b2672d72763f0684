"""A model's ratings, corrections and fusion against LiDAR, beside rivals that need no model.

python -m benchmarks.surface MODEL SCENES.csv [--without ID ...] [--every N] [--parts PART ...]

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


def score_dsm(model: Model, row: Row, others: list[str], folder: Path) -> Figures:
    dsm = row["dsm"]
    rated = folder / "rated.tif"
    corrected = folder / "corrected.tif"
    inputs = {"left": row.get("left"), "right": row.get("right"), "others": others}
    heights = band_on(dsm, dsm)
    truth = band_on(row["truth"], dsm)
    errors = np.abs(centred(heights - truth))
    start = time.process_time()
    delemera.predict(model, dsm, rated, **inputs)
    seconds = time.process_time() - start
    said = band_on(rated, dsm)
    bound = model.description.bound
    assert bound is not None
    found = {
        "skill": skill(said, errors),
        "true_error": np.nanmean(errors),
        "expected_error": np.nanmean(bound.means(said)[np.isfinite(errors)]),
        "cpu_seconds_a_megapixel": seconds / heights.size * 1e6,
    } | bound_figures("", band_on(rated, dsm, 2), errors)
    if others:
        median = np.nanmedian([heights + centred(band_on(o, dsm) - heights) for o in others], 0)
        distance = np.abs(heights - median)
        filled = np.where(np.isnan(distance), np.nanmedian(distance), distance)
        found["untrained_skill"] = skill(filled, errors)
        found["untrained_error"] = np.nanmean(distance)
    if model.fitted.prediction_target.is_surface:
        delemera.correct(model, dsm, corrected, **inputs)
        left = np.abs(centred(band_on(corrected, dsm) - truth))
        found["corrected_over_dsm"] = np.nanmean(left) / np.nanmean(errors)
        found |= bound_figures("corrected_", band_on(corrected, dsm, 2), left)
    return found


def score_dsms(model: Model, rows: list[Row], others: list[Row], folder: Path) -> Figures:
    each = []
    for row in rows:
        companions = [other["dsm"] for other in others if other is not row]
        each.append(score_dsm(model, row, companions, folder))
        print(row["id"], {key: round(float(v), 3) for key, v in each[-1].items()}, flush=True)
    columns = {key: np.array([figures[key] for figures in each]) for key in each[0]}
    found = {key: values.mean() for key, values in columns.items()}
    misses = np.log(columns["true_error"] / columns["expected_error"])
    found["scene_factor"] = np.exp(stats.norm.ppf(0.95) * np.sqrt(np.mean(misses**2)))
    for name in {"expected", "untrained"} & {key.removesuffix("_error") for key in columns}:
        order = stats.spearmanr(columns[f"{name}_error"], columns["true_error"])
        found[f"{name}_rank_correlation"] = order[0]
    return found


def score_fusion(model: Model, rows: list[Row], folder: Path) -> Figures:
    table = folder / "scenes.csv"
    with table.open("w") as stream:
        writer = csv.DictWriter(stream, ["id", "dsm", "left", "right"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    path = folder / "fused.tif"
    start = time.process_time()
    delemera.fuse(model, table, path)
    found = {"cpu_seconds": time.process_time() - start}
    truth = band_on(rows[0]["truth"], path)
    fused = band_on(path, path)
    # The rival's DSMs keep the registration that they came with, and share one level.
    median = np.nanmedian([fused + centred(band_on(row["dsm"], path) - fused) for row in rows], 0)
    shared = np.isfinite(fused + median + truth)
    errors = {
        name: np.abs(centred(np.where(shared, heights - truth, np.nan)))
        for name, heights in [("fused", fused), ("median", median)]
    }
    for name, values in errors.items():
        found[f"{name}_mae"] = np.nanmean(values)
        found[f"{name}_within_1m"] = (values[shared] <= 1).mean()
    found["fused_over_median"] = found["fused_mae"] / found["median_mae"]
    if model.fitted.prediction_target.is_surface:
        found |= bound_figures("", band_on(path, path, 3), errors["fused"])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--without", nargs="+", default=[], help="ids that end so are left out")
    parser.add_argument("--every", type=int, default=1, help="score one DSM in so many")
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
                figures = score_fusion(model, rows, Path(name))
            else:
                others = rows if part == "together" else []
                figures = score_dsms(model, rows[:: arguments.every], others, Path(name))
        found[part] = {key: round(float(value), 3) for key, value in figures.items()}
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
