"""The paper's scale: generated DSMs to chips of 256 pixels, two variants, and a few births.

python -m benchmarks.paper_scale [--scenes 150 1500] [--folder FOLDER]

1,500 scenes need about 25 GB of disk. The second variant is added last, to show what one costs.
"""

import argparse
import csv
import json
import shutil
import tempfile
from pathlib import Path

from benchmarks import cheap_site
from benchmarks.commands import workflow
from delemera.core.files import Record

SIDE = 1120
POINTS = 16_000_000


def _footprint(*folders: Path) -> Record:
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return {"files": len(files), "mb": round(sum(path.stat().st_size for path in files) / 1e6, 3)}


def _table(path: Path, delimiter: str = ",") -> list[Record]:
    return list(csv.DictReader(path.read_text().splitlines(), delimiter=delimiter))


def measure(folder: Path, scenes: int) -> Record:
    cheap_site.write_site(folder / "site", scenes, SIDE, POINTS)
    search = {"births": 4, "pool": 2, "champion_factor": 1}
    config = {"scenes": "site/scenes.csv", "variants": ["global"], "search": search}
    results = folder / "results"
    steps = {"dry_run": workflow(folder, config, "-n")}
    for target in ("errors", "chips", "normalize", "search"):
        steps[target] = workflow(folder, config, "--", target)
        print(scenes, target, steps[target], flush=True)
    steps["dry_run_after"] = workflow(folder, config, "-n")
    before = _footprint(results)
    store = _footprint(results / "chips.zarr")
    config["variants"] = ["global", "centred"]
    steps["second_variant"] = workflow(folder, config, "--", "normalize")
    summary = json.loads((results / "search/global/summary.json").read_text())
    (searching,) = _table(results / "benchmarks/search/global.tsv", "\t")
    return {
        "chips": sum(int(row["kept"]) for row in _table(results / "chips.csv")),
        "aligned": sum(row["alignment"] == "ok" for row in _table(results / "scenes.csv")),
        "births": summary["statuses"],
        "test_skill": summary["test"]["skill"],
        "steps": steps,
        "whole_search_mb": float(searching["max_pss"]),
        "results": before,
        "chip_store": store,
        "snakemakes_records": _footprint(folder / ".snakemake"),
        "second_variant": {key: now - before[key] for key, now in _footprint(results).items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, nargs="+", default=[150, 1500])
    parser.add_argument("--folder", type=Path, help="work here, and keep the runs")
    arguments = parser.parse_args()
    result = {}
    with tempfile.TemporaryDirectory() as scratch:
        for scenes in arguments.scenes:
            folder = (arguments.folder or Path(scratch)) / f"scenes-{scenes}"
            for made in ("results", ".snakemake"):
                shutil.rmtree(folder / made, ignore_errors=True)
            result[scenes] = measure(folder, scenes)
            print(scenes, json.dumps(result[scenes]), flush=True)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
