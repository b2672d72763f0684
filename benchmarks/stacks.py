"""`fuse` beside GDAL's plain median, on stacks of real DSMs at the size of real jobs.

python -m benchmarks.stacks EXPLORER_SGM_FOLDER FOLDER [--model MODEL] [--parts PART ...]

Each DSM repeats one of Explorer's until it has the size, and gets a shift of up to 4 m and a level
of its own. Past the twelfth, each also gets noise of its own, or it would be found a copy. The
stacks are kept in FOLDER, and take 3 GB. GDAL registers nothing, and writes one band.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from distributed import Client
from rasterio.windows import Window

from benchmarks import peers
from benchmarks.commands import timed
from delemera.core.files import Record, atomic

_ROUNDS = 3


class Bench:
    def __init__(self, explorer: Path, folder: Path, model: str) -> None:
        self.model = model
        self._sources = sorted(explorer.absolute().glob("*_dsm.tif"))
        self.folder = folder.absolute()
        self.output = self.folder / "fused.tif"

    def _write(self, path: Path, number: int, side: int, kind: str) -> None:
        rng = np.random.default_rng(number)
        east, north, up = rng.uniform(-4, 4, 3)
        with rasterio.open(self._sources[number % len(self._sources)]) as source:
            heights = source.read(1, masked=True) + np.float32(up)
            profile = source.profile | {"width": side, "height": side}
        if number >= len(self._sources):
            heights += (rng.integers(-8, 9, heights.shape) / 16).astype(np.float32)
        profile["transform"] = Affine.translation(east, north) * profile["transform"]
        if kind == "striped":
            profile |= {"tiled": False, "blockysize": 1}
        values = heights.filled(profile["nodata"])
        with rasterio.open(path, "w", **profile) as raster:
            if kind == "void":
                raster.write(values, 1, window=Window(side // 2, side // 3, *values.shape[::-1]))
            else:
                raster.write(np.pad(values, [(0, side - own) for own in values.shape], "wrap"), 1)

    def stack(self, count: int, side: int, kind: str = "tiled") -> list[str]:
        folder = self.folder / f"{count}_{side}_{kind}"
        if not folder.exists():
            with atomic(folder) as partial:
                partial.mkdir()
                for number in range(count):
                    self._write(partial / f"{number:03}.tif", number, side, kind)
        return sorted(map(str, folder.glob("*.tif")))

    def command(self, files: list[str], *options: str) -> list[str]:
        fuse = [sys.executable, "-m", "delemera", "fuse", self.model]
        return [*fuse, *files, "-o", str(self.output), *options]

    def scratch_bytes(self) -> int:
        with suppress(OSError):
            return sum(file.stat().st_size for file in self.folder.glob(".*.tiles/**/*"))
        return 0

    def ours(self, files: list[str], *options: str) -> Record:
        sizes = [0]
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(0.5):
                sizes.append(self.scratch_bytes())

        threading.Thread(target=watch, daemon=True).start()
        figures = timed(self.command(files, *options), self.folder)
        ended.set()
        with rasterio.open(files[0]) as raster:
            pixels = len(files) * raster.width * raster.height
        return figures | {
            "cpu_ns_a_pixel": round(figures["cpu_seconds"] / pixels * 1e9, 1),
            "scratch_over_output": round(max(sizes) / self.output.stat().st_size, 2),
        }

    def gdal(self, files: list[str]) -> Record:
        mosaic = ["gdal", "raster", "mosaic", "--pixel-function", "median", "--overwrite"]
        options = ["--co", "COMPRESS=DEFLATE", "--co", "TILED=YES", "--co", "BIGTIFF=IF_SAFER"]
        return timed([*mosaic, *options, *files, "gdal.tif"], self.folder, peers.pdal_and_gdal())

    def beside_gdal(self, files: list[str], rounds: int = 1) -> Record:
        """In turns, and the round with the median ratio."""
        pairs = [(self.ours(files), self.gdal(files)) for _ in range(rounds)]
        pairs.sort(key=lambda pair: pair[0]["cpu_seconds"] / pair[1]["cpu_seconds"])
        ours, gdal = pairs[rounds // 2]
        ratio = round(ours["cpu_seconds"] / gdal["cpu_seconds"], 2)
        return {"ours": ours, "gdal": gdal, "cpu_ratio": ratio}

    def heights(self) -> bytes:
        with rasterio.open(self.output) as raster:
            return bytes(raster.read(1).tobytes())

    def run_until_half(self, command: list[str], tiles: int, then: Callable[[int], object]) -> int:
        """Call `then` with the command's process id once half of the tiles are finished."""
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL) as process:
            while 2 * len(list(self.folder.glob(".*.tiles/*/fusion/*.tif"))) < tiles:
                assert process.poll() is None, "it ended before it was half done"
                time.sleep(0.05)
            then(process.pid)
            return process.wait()


def _rating(bench: Bench) -> Record:
    rate = [sys.executable, "-m", "delemera", "rate", *bench.stack(12, 2048), "-o", "rated"]
    return timed(rate, bench.folder)


def _cores(bench: Bench) -> Record:
    files = bench.stack(12, 6500)
    one, two = (bench.ours(files, "--cores", cores) for cores in "12")
    return {"one": one, "two": two, "speedup": round(one["seconds"] / two["seconds"], 2)}


def _same_heights(bench: Bench) -> Record:
    """Whether each way gives one core's heights, bit for bit. The stack has 25 tiles."""
    files = bench.stack(12, 6500)
    bench.ours(files, "--cores", "1")
    wanted = bench.heights()

    def is_same() -> bool:
        same = bench.heights() == wanted
        bench.output.unlink()
        return same

    bench.output.unlink()
    bench.run_until_half(bench.command(files), 25, lambda pid: os.kill(pid, signal.SIGKILL))
    found = {"killed": bench.ours(files) | {"same": is_same()}}
    assert "Going on from an earlier run" in (bench.folder / "output.txt").read_text()
    address = str(bench.folder / "scheduler.json")
    Path(address).unlink(missing_ok=True)
    shared = [f"--scheduler-file={address}", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = ["worker", "--nthreads=1", "--no-nanny"]
    with ExitStack() as stack:
        for words in (["scheduler", "--port=0"], worker, worker):
            command = [sys.executable, "-m", "dask", *words, "--host=127.0.0.1", *shared]
            last = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(last.kill)
        with Client(scheduler_file=address) as client:
            client.wait_for_workers(2)
        seconds = bench.ours(files, "--scheduler", address)["seconds"]
        found["scheduler"] = {"seconds": seconds, "same": is_same()}
        command = bench.command(files, "--scheduler", address)
        status = bench.run_until_half(command, 25, lambda _: last.kill())
        found["lost_worker"] = {"status": status, "same": is_same()}
    return found


PARTS: dict[str, Callable[[Bench], Record]] = {
    "small": lambda bench: bench.beside_gdal(bench.stack(12, 2048), _ROUNDS),
    "rate": _rating,
    "cores": _cores,
    "large": lambda bench: bench.beside_gdal(bench.stack(12, 10_000)),
    "striped": lambda bench: bench.beside_gdal(bench.stack(12, 6500, "striped")),
    "deep": lambda bench: bench.beside_gdal(bench.stack(100, 2048)),
    "void": lambda bench: bench.beside_gdal(bench.stack(2, 20_000, "void")),
    "same": _same_heights,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("explorer", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="median")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    bench = Bench(arguments.explorer, arguments.folder, arguments.model)
    found = {}
    for part in arguments.parts:
        found[part] = PARTS[part](bench)
        print(part, found[part], flush=True)
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
