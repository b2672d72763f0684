"""Plan 1,500 scenes for Summit, and time the first submission to the tests' stand-in for LSF.

python -m benchmarks.summit_plan [--scenes 1500] [--sites 1]
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from importlib import import_module
from pathlib import Path

REPO = Path(__file__).resolve().parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=1500)
    parser.add_argument("--sites", type=int, default=1)
    arguments = parser.parse_args()
    lsf = import_module("tests.support.lsf")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [
            (f"s{i}", f"s{i}.tif", f"t{i % arguments.sites}.laz") for i in range(arguments.scenes)
        ]
        for _, dsm, truth in rows:
            (folder / dsm).touch()
            (folder / truth).touch()
        (folder / "scenes.csv").write_text("\n".join(["id,dsm,truth", *map(",".join, rows)]))
        config = {"scenes": "scenes.csv", "cluster": {"project": "ABC123"}}
        (folder / "run.json").write_text(json.dumps(config))
        command = [sys.executable, "-m", "snakemake", "-s", str(REPO / "Snakefile"), "--nocolor"]
        command += ["--profile", str(REPO / "summit")]
        command += ["--configfile", str(REPO / "config/paper.yaml"), "run.json"]

        plan = subprocess.check_output(
            [*command, "-n"], cwd=folder, stderr=subprocess.STDOUT, text=True
        )
        jobs = Counter(re.findall(r"(?:\] Group job|^rule) (\w+)", plan, re.MULTILINE))
        del jobs["all"], jobs["tabulate_scenes"]  # These run on the login node.
        print(f"{jobs.total()} batch jobs: {dict(jobs)}", flush=True)

        environment = lsf.install(folder / "lsf") | {"FAKE_LSF_HOLD": "1"}
        start = time.time()
        with (folder / "output.txt").open("w") as output:
            run = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=output, stderr=output,
                start_new_session=True,
            )  # fmt: skip
        while not (submitted := lsf.jobs(folder / "lsf")):
            assert run.poll() is None, (folder / "output.txt").read_text()[-2000:]
            time.sleep(0.2)
        os.killpg(run.pid, signal.SIGKILL)
        run.wait()
    result = {"batch_jobs": jobs, "seconds_to_first_submission": submitted[0]["time"] - start}
    print(json.dumps(result | {"first_submission": submitted[0]}, indent=2))


if __name__ == "__main__":
    main()
