"""Stand-ins for Summit's bsub, bjobs, bhist, bkill and jsrun, chosen by the first argument.

They run the jobs here, and refuse what Summit's user guide says it refuses. The limits are written
out again, apart from the product's, so that a slip in either shows.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = ("bsub", "bjobs", "bhist", "bkill", "jsrun")
# Notes any heavy import in a batch job outside jsrun, which on Summit is on a shared launch node.
WATCH_IMPORTS = """
import os, sys
def watch(event, arguments):
    if event == "import" and arguments[0] in ("torch", "rasterio", "laspy", "zarr", "cv2"):
        place = "jsrun" if "JSM_NAMESPACE_RANK" in os.environ else "outside"
        with open(os.path.join(os.environ["FAKE_LSF"], "heavy-" + place), "a") as notes:
            print(arguments[0], sys.argv, file=notes)
sys.addaudithook(watch)
"""


def install(folder):
    """Returns an environment in which the stand-ins are the commands."""
    folder.mkdir()
    for name in COMMANDS:
        call = shlex.join([sys.executable, "-S", __file__, name])
        (folder / name).write_text(f'#!/bin/sh\nexec {call} "$@"\n')
        (folder / name).chmod(0o755)
    (folder / "sitecustomize.py").write_text(WATCH_IMPORTS)
    added = {"PATH": f"{folder}:{os.environ['PATH']}", "PYTHONPATH": str(folder)}
    return os.environ | added | {"FAKE_LSF": str(folder), "TMPDIR": str(folder)}


def jobs(folder):
    paths = sorted(folder.glob("*.job"), key=lambda path: int(path.stem))
    return [json.loads(path.read_text()) for path in paths]


def require(condition, complaint):
    if not condition:
        sys.exit(f"rejected: {complaint}")


def longest_minutes(queue, nodes):
    if queue == "batch":
        return 120 if nodes <= 45 else 360 if nodes <= 91 else 720 if nodes <= 921 else 1440
    return {"debug": 120, "killable": 1440 if nodes <= 91 else 0}.get(queue, 0)


def bsub(state, script):
    require("TMPDIR" not in os.environ, "TMPDIR is set")
    options = dict(re.findall(r"^#BSUB (\S+) (.*)$", Path(script).read_text(), re.M))
    require(not options.keys() & {"-n", "-R", "-M"}, "-n, -R and -M are not allowed")
    require(options.keys() >= {"-P", "-W", "-nnodes"}, "-P, -W and -nnodes are needed")
    *hours, minutes = map(int, options["-W"].split(":"))
    minutes, nodes, queue = (
        minutes + 60 * sum(hours),
        int(options["-nnodes"]),
        options.get("-q", "batch"),
    )
    require(
        1 <= nodes <= 4608 and 0 < minutes <= longest_minutes(queue, nodes), "too long or large"
    )
    alive = [job for job in jobs(state) if not (state / f"{job['id']}.exit").exists()]
    require(len(alive) < 100, "100 jobs already")
    require(queue != "debug" or all(job["queue"] != queue for job in alive), "one debug job only")

    number = 101 + len(jobs(state))
    job = {"id": number, "name": options["-J"], "queue": queue, "nodes": nodes, "minutes": minutes}
    if "FAKE_LSF_HOLD" not in os.environ:
        program = 'timeout --foreground -s KILL "$1"m bash "$2"; echo $? > "$3~"; mv "$3~" "$3"'
        with Path(options["-o"].replace("%J", str(number))).open("w") as log:
            job["pid"] = subprocess.Popen(
                ["sh", "-c", program, "-", str(minutes), script, state / f"{number}.exit"],
                env=os.environ | {"LSB_JOBID": str(number), "FAKE_LSF_NODES": str(nodes)},
                stdout=log, stderr=log, start_new_session=True,
            ).pid  # fmt: skip
    (state / f"{number}.new").write_text(json.dumps(job | {"time": time.time()}))
    (state / f"{number}.new").rename(state / f"{number}.job")
    print(f"A notice from the centre.\nJob <{number}> is submitted to queue <{queue}>.")


def bjobs(state, *arguments):
    require(arguments[:3] == ("-noheader", "-o", "stat"), "unknown options")
    ending = state / f"{arguments[3]}.exit"
    # Odd jobs are forgotten as soon as they end, as real ones are after an hour.
    if not (state / f"{arguments[3]}.job").exists() or (ending.exists() and int(arguments[3]) % 2):
        sys.exit(f"Job <{arguments[3]}> is not found")
    print("RUN" if not ending.exists() else "DONE" if int(ending.read_text()) == 0 else "EXIT")


def bhist(state, _, number):
    require((state / f"{number}.exit").exists(), "No matching job found")
    code = int((state / f"{number}.exit").read_text())
    print(f"Fri: Exited with exit code {code}." if code else "Fri: Done succ\n      essfully.")


def bkill(state, *numbers):
    for job in jobs(state):
        if str(job["id"]) in numbers and not (state / f"{job['id']}.exit").exists():
            if "pid" in job:
                os.killpg(job["pid"], signal.SIGKILL)
            (state / f"{job['id']}.exit").write_text("130")


def jsrun(state, *arguments):
    require("LSB_JOBID" in os.environ and "JSM_NAMESPACE_RANK" not in os.environ, "no launch node")
    require("TMPDIR" not in os.environ, "TMPDIR is set")
    require("-b" in arguments, "without -b rs a task gets one core")
    at = arguments.index("-b")
    shape = {word[1]: int(word[2:]) for word in arguments[:at]}
    command = list(arguments[at + 2 :])
    require(arguments[at + 1] == "rs" and shape["a"] == 1, "unexpected binding")
    if shape["g"]:
        require(command.pop(0) == "--smpiargs=-disable_gpu_hooks", "CUDA without MPI fails")
    require(shape["r"] * shape["c"] <= 42 and shape["r"] * shape["g"] <= 6, "more than a node has")
    require(shape["n"] <= shape["r"] * int(os.environ["FAKE_LSF_NODES"]), "too few nodes")
    tasks = [
        subprocess.Popen(command, env=os.environ | {"JSM_NAMESPACE_RANK": str(rank)})
        for rank in range(shape["n"])
    ]
    signal.signal(signal.SIGTERM, lambda *_: [task.terminate() for task in tasks])
    sys.exit(max(abs(task.wait()) for task in tasks))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(os.environ["FAKE_LSF"]), *sys.argv[2:])
