"""The time of each command, and of each Python function.

python -m benchmarks.times LIDAR.tif FOLDER [--sides 500 3000]

Four DSMs repeat the LiDAR until they have the size, each with its own shift and noise. A command's
time includes its imports, and a function's does not. The project has two of the DSMs, one in feet.
"""

import argparse
import json
import logging
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from scipy import ndimage

import delemera
from benchmarks.commands import timed


def write_site(lidar: Path, side: int, folder: Path) -> list[str]:
    """Write the DSMs, `lidar.tif`, `points.csv` and `scenes.csv`. Returns the DSMs."""
    folder.mkdir(parents=True, exist_ok=True)
    with rasterio.open(lidar) as source:
        tile = source.read(1, masked=True).astype(np.float32).filled(np.nan)[:side, :side]
        profile = {"crs": source.crs, "dtype": "float32", "nodata": np.nan, "tiled": True}
        corner = source.transform
    truth = np.pad(tile, [(0, side - own) for own in tile.shape], "symmetric")
    rng = np.random.default_rng(0)

    def written(name: str, heights: np.ndarray, transform: Affine) -> str:
        path = folder / f"{name}.tif"
        with rasterio.open(
            path, "w", "GTiff", side, side, 1, transform=transform, **profile
        ) as out:
            out.write(heights, 1)
        return str(path)

    written("lidar", truth, corner)
    dsms = []
    for number in range(4):
        noise = 5 * ndimage.gaussian_filter(rng.standard_normal(truth.shape, np.float32), 2)
        moved = Affine.translation(*rng.uniform(-3, 3, 2)) * corner
        dsms.append(written(f"dsm_{number}", truth + noise, moved))
    written("feet", (truth + noise) / 0.3048, moved)
    rows, columns = rng.integers(side, size=(2, 5000))
    points = np.column_stack([*(corner * (columns // 80 * 80 + 0.5, rows + 0.5))])
    points = np.column_stack([points, truth[rows, columns // 80 * 80]])
    np.savetxt(folder / "points.csv", points, "%.3f", ",", header="x,y,z", comments="")
    (folder / "scenes.csv").write_text("id,dsm,truth\n0,dsm_0.tif,lidar.tif\n")
    return dsms


def jobs(dsms: list[str], folder: Path) -> dict[str, tuple[list[object], Callable[[Path], object]]]:
    """Each job's command line, less its output, and its function of an output."""
    one = dsms[0]
    lidar, points, table = (folder / name for name in ("lidar.tif", "points.csv", "scenes.csv"))
    return {
        "fuse median": (["fuse", "median", *dsms], lambda o: delemera.fuse("median", dsms, o)),
        "fuse": (["fuse", *dsms], lambda o: delemera.fuse("base", dsms, o)),
        "rate": (["rate", *dsms], lambda o: delemera.rate("base", dsms, o)),
        "predict": (["predict", one], lambda o: delemera.predict("base", one, o)),
        "correct": (["correct", one], lambda o: delemera.correct("base", one, o)),
        "evaluate": (["evaluate", table], lambda o: delemera.evaluate("base", table, o)),
        "accuracy": (
            ["accuracy", one, "--truth", lidar],
            lambda o: delemera.accuracy([one], o, truth=lidar),
        ),
        "accuracy at points": (
            ["accuracy", one, "--truth", points],
            lambda o: delemera.accuracy([one], o, truth=points),
        ),
    }


def function_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return round(time.perf_counter() - start, 2)


def command_seconds(words: list[object], folder: Path) -> float:
    return timed([sys.executable, "-m", "delemera", *map(str, words)], folder)["seconds"]


def project_seconds(folder: Path) -> dict[str, float]:
    """`delemera.run` and `delemera.fix` start what the commands do, and are not timed again."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    results = folder / "results"
    commands: list[list[object]] = [
        ["init", ".", "--dsms", "../dsm_0.tif", "../feet.tif", "--truth", "../lidar.tif"],
        ["run", "--quick"],
        ["fix", "--audit-only"],
    ]
    functions = {
        "read_verdict": lambda: delemera.read_verdict(results),
        "open_chips": lambda: delemera.open_chips(results).load(),
        "network_inputs": lambda: sum(1 for _ in delemera.network_inputs(results, "surface")),
        "draw_figure": lambda: delemera.draw_figure(results, "skills"),
        "load_model": lambda: delemera.load_model("base"),
    }
    seconds = {str(words[0]): command_seconds(words, folder) for words in commands}
    return seconds | {name: function_seconds(call) for name, call in functions.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lidar", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sides", type=int, nargs="+", default=[500, 3000])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in delemera.__all__:
        getattr(delemera, name)  # Each is imported when first used.
    seconds: dict[str, object] = {}
    for side in arguments.sides:
        folder = arguments.folder.absolute() / str(side)
        for name, (words, call) in jobs(write_site(arguments.lidar, side, folder), folder).items():
            output = folder / f"{name}.out"
            whole = command_seconds([*words, "-o", output], folder)
            seconds[f"{name}, {side}"] = [whole, function_seconds(partial(call, output))]
        seconds[f"project, {side}"] = project_seconds(folder / "project")
    print(json.dumps(seconds, indent=2))


if __name__ == "__main__":
    main()
