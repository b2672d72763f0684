"""A result file as a few named values, which are alike on every CPU and ignore any rewording."""

import csv
import json
import re
from collections import defaultdict

import laspy
import numpy as np
import rasterio
import zarr

# These tell when and where a job ran, or are digests, which any last bit would change. So would it
# change the `iou` of a tiny network, whose predictions crowd at the threshold.
_INCIDENTAL = re.compile(
    r"started|finished|seconds|worker|host|device|versions|fingerprint|digest|sha256|bytes|^iou$"
)
_MOST_KEYS = 40


def _of_array(values):
    """The weights differ from place to place, so that a shift or a shuffle shows."""
    flat = np.asarray(values, float).ravel()
    known = np.isfinite(flat)
    if flat.size == 1 or not known.any():
        return float(flat[0]) if known.any() else None
    weights, found = np.sin(np.arange(flat.size) ** 2)[known], flat[known]
    pattern = (found - found.mean()) @ weights / np.sqrt(found.size)
    return [int(flat.size), float(known.mean()), *map(float, (found.mean(), found.std(), pattern))]


def _leaves(value, name=""):
    if isinstance(value, dict):
        for key, child in value.items():
            if not _INCIDENTAL.search(key):
                is_table = len(value) > _MOST_KEYS or key.endswith("blocks") or key[-1:].isdigit()
                yield from _leaves(child, f"{name}.{'*' if is_table else key}")
    elif isinstance(value, list | tuple):
        for child in value:
            yield from _leaves(child, name)
    elif not (isinstance(value, str) and " " in value):
        yield name.removeprefix("."), value


def _of_record(record):
    numbers, words = defaultdict(list), defaultdict(set)
    for name, value in _leaves(record):
        if isinstance(value, int | float):
            numbers[name].append(value)
        else:
            words[f"{name} (text)"].add(str(value))
    summary = {name: _of_array(values) for name, values in numbers.items()}
    return summary | {name: " ".join(sorted(values)[:8]) for name, values in words.items()}


def _cell(text):
    try:
        return float(text)
    except ValueError:
        return text


def summarize(path):
    if path.suffix == ".tif":
        with rasterio.open(path) as raster:
            bands = {f"band {index}": _of_array(raster.read(index)) for index in raster.indexes}
            place = " ".join(f"{term:.3f}" for term in raster.transform[:6])
            return bands | {"crs": str(raster.crs)[:20], "transform": place}
    if path.suffix == ".zarr":
        arrays = {name: array[:] for name, array in sorted(zarr.open(path, mode="r").arrays())}
        numeric = {k: _of_array(v) for k, v in arrays.items() if v.dtype.kind in "fiub"}
        return _of_record({k: v.tolist() for k, v in arrays.items() if k not in numeric}) | numeric
    if path.suffix == ".laz":
        cloud = laspy.read(path)
        return {name: _of_array(cloud[name]) for name in ("x", "y", "z", "classification")}
    if path.suffix == ".csv":
        rows = csv.DictReader(path.read_text().splitlines())
        return _of_record([{key: _cell(text) for key, text in row.items()} for row in rows])
    if path.suffix == ".jsonl":
        return _of_record([json.loads(line) for line in path.read_text().splitlines()])
    if path.suffix in (".json", ".geojson"):
        return _of_record(json.loads(path.read_text()))
    return {}


def are_close(old, new, tolerance):
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and np.allclose(old, new, **tolerance)
    if isinstance(old, float) and isinstance(new, float):
        return are_close([old], [new], tolerance)
    return old == new
