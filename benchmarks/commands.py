"""Running a command, or the workflow, with a clock and a memory gauge."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from delemera.core.files import Record

REPO = Path(__file__).resolve().parents[1]


def timed(command: list[str], folder: Path, environment: dict[str, str] | None = None) -> Record:
    """`peak_mb` is the kernel's figure for the largest of the command's processes."""
    # Installed peers come compiled, so our source must be allowed its compiled files too.
    environment = dict(environment or os.environ, PYTHONDONTWRITEBYTECODE="")
    start = time.monotonic()
    with (folder / "output.txt").open("w") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{(folder / 'output.txt').read_text()[-3000:]}")
    return {
        "seconds": round(time.monotonic() - start, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_mb": round(usage.ru_maxrss / 1024),
    }


def snakemake(snakefile: Path, *arguments: str) -> list[str]:
    return [sys.executable, "-m", "snakemake", "-s", str(snakefile), "--cores", "2", *arguments]


def workflow(folder: Path, config: Record, *arguments: str) -> Record:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.json").write_text(json.dumps(config))
    return timed(snakemake(REPO / "Snakefile", "--configfile", "run.json", *arguments), folder)
