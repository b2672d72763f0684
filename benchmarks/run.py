"""Run the benchmarks, and keep each row's result as JSON. A finished row is not run again.

python -m benchmarks.run [ROW ...] [--again] [--san-fernando FOLDER] [--out FOLDER]

A row is a module of this package whose output ends with a JSON object.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks import peers
from delemera.core.files import Record, write_text
from delemera.core.records import digest

REPO = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Row:
    """`{data}` in the command is the San Fernando folder. `peer` is for `pip install`."""

    command: str
    peer: str = ""


_BOTH_SITES = "{data}/sgm.csv {data}/../explorer/sgm.csv"
_SMALL_SEARCH = "--births 16 --champion-factor 24 --birth-gflops 15 --validation-chips 64"
ROWS = {
    "search_quality": Row(f"search_quality {_BOTH_SITES} {_SMALL_SEARCH}"),
    "exploring": Row(
        f"search_quality {_BOTH_SITES} {_SMALL_SEARCH} --damaged",
        peer="--no-deps optuna==4.5.0 colorlog tqdm",
    ),
    "gridding": Row("gridding"),
    "error_maps": Row("error_maps"),
    "large_inputs": Row("large_inputs"),
    "alignment": Row("alignment {data}/.. --methods delemera --each 6"),
    "alignment_xdem": Row("alignment {data}/..", peer=peers.XDEM),
    "findings": Row("findings results/bench/findings {data}/.."),
    "stacks": Row("stacks {data}/../explorer/sgm results/bench/stacks"),
    "base_stacks": Row("stacks {data}/../explorer/sgm results/bench/stacks --model base"),
    "delivery": Row("delivery {data}/../explorer/sgm.csv"),
    "delivery_xdem": Row("delivery {data}/../explorer/sgm.csv --xdem", peer=peers.XDEM),
    "times": Row("times {data}/../lidar/nl_breda_suburb.tif results/bench/times"),
    "base_harm": Row("harm {data}/../lidar"),
    "base_explorer": Row("surface base {data}/../explorer/sgm.csv"),
    "base_san_fernando": Row("surface base {data}/sgm.csv --without 06_08"),
    "base_s2p": Row("surface base {data}/s2p.csv"),
    "base_fusions": Row("surface base {data}/../fused.csv --parts alone"),
    "base_indiana": Row("surface base {data}/../indiana/scenes.csv --parts alone"),
    "base_whu_tlc": Row("surface base {data}/../whu_tlc/scenes.csv --parts alone"),
}


class RowFailedError(Exception):
    pass


def _result(command: list[str], peer: str) -> Record:
    paths = [REPO, REPO / "scripts", *([peers.from_pypi(peer)] if peer else [])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    output = ""
    with subprocess.Popen(
        [sys.executable, "-u", "-m", *command], env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            output += line
    if process.returncode:
        raise RowFailedError(f"it ended with status {process.returncode}")
    try:
        *_, last = re.finditer(r"^\{", output, re.MULTILINE)
        return dict(json.loads(output[last.start() :]))
    except ValueError as error:
        raise RowFailedError("its output does not end with a JSON object") from error


def code_version() -> str:
    """Changes with any source file or setting, so that an old figure is never taken for a new."""
    folders = [REPO / name for name in ("benchmarks", "scripts", "rules", "config")]
    files = sorted(path for folder in folders for path in folder.rglob("*"))
    kinds = (".py", ".smk", ".yaml")
    return digest([path.read_text() for path in files if path.suffix in kinds])


def run_row(row: Row, path: Path, data: Path | None, again: bool) -> str:
    """Returns what became of the row."""
    if "{data}" in row.command and data is None:
        return "skipped: it needs SAN_FERNANDO=FOLDER"
    command = [word.format(data=data) for word in f"benchmarks.{row.command}".split()]
    conditions = {"command": command, "peer": row.peer, "code": code_version()}
    if not again and path.exists() and conditions.items() <= json.loads(path.read_text()).items():
        return f"already in {path}"
    start = time.time()
    result = _result(command, row.peer)
    record: Record = {"machine": platform.platform(), "cores": os.cpu_count(), "started": start}
    record |= {"seconds": time.time() - start, **conditions, "result": result}
    write_text(path, json.dumps(record, indent=2) + "\n")
    return f"saved in {path}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--again", action="store_true", help="run finished rows too")
    parser.add_argument("--san-fernando", type=lambda text: Path(text).absolute())
    parser.add_argument("--out", type=Path, default=Path("results/bench"))
    arguments = parser.parse_args()
    unknown = [name for name in arguments.rows if name not in ROWS]
    if unknown:
        parser.error(f"no row is called {unknown[0]}. Choose from {', '.join(ROWS)}.")
    notes = []
    has_failed = False
    for name in arguments.rows or ROWS:
        print(f"== {name}", flush=True)
        path = arguments.out / f"{name}.json"
        try:
            note = run_row(ROWS[name], path, arguments.san_fernando, arguments.again)
        except (RowFailedError, peers.PeerError) as error:
            note = f"FAILED: {error}"
            has_failed = True
        notes.append(f"{name}: {note}")
    print(*notes, sep="\n")
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
