"""Running the workflow as a user does."""

import csv
import json
import re
import signal
import subprocess
import sys
from collections import Counter

import yaml

from delemera.config.loading import merge
from tests.support.files import REPO, placed, stereo_like, town, write_tif
from tests.support.stages import TINY_GENES, TINY_TRAINING

TINY = {
    "align": {"max_shift": 5},
    "chips": {"size": 32},
    "variants": ["global"],
    "training": TINY_TRAINING,
    "search": {
        "births": 4,
        "pool": 2,
        "initial_population": 2,
        "champion_factor": 2,
        "genes": TINY_GENES,
    },
    "diagnose": {"runs": 2, "stock_steps": 0},
}
# A second worker imports torch again. The tests of workers and of curves ask for more.
_THRIFT = {"search": {"workers": 1}, "diagnose": {"curves": False}}


def _heed_signals():
    """Tests that were started in the background, or under nohup, inherit these as ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Workflow:
    """A working folder with a config, and by default a table of scenes of one town."""

    def __init__(self, folder, scenes="ab", repo=REPO, **config):
        self.folder, self.repo, self.results = folder, repo, folder / "results"
        self.config, self.rows, self.environment = merge(merge(TINY, _THRIFT), config), [], None
        self.columns = ["id", "dsm", "truth"]
        folder.mkdir(parents=True, exist_ok=True)
        if scenes:
            self.config["scenes"] = "scenes.csv"
            write_tif(folder / "lidar.tif", town(200))
        for scene in scenes:
            self.add_scene(scene)

    def add_scene(self, scene, dsm=None, truth="lidar.tif", write=True):
        dsm = dsm or f"{scene}.tif"
        if write:
            seed = len(self.rows)
            write_tif(self.folder / dsm, stereo_like(town(200), seed), placed(east=seed))
        self.rows.append([scene, dsm, truth])

    def command(self, *arguments, **changes):
        (self.folder / "run.yaml").write_text(yaml.safe_dump(merge(self.config, changes)))
        with (self.folder / "scenes.csv").open("w", newline="") as table:
            csv.writer(table).writerows([self.columns, *self.rows])
        cores = [] if "--profile" in arguments else ["--cores", "2"]
        snakefile = ["-s", str(self.repo / "Snakefile"), "--configfile", "run.yaml"]
        return [sys.executable, "-m", "snakemake", *snakefile, *cores, "--nocolor", *arguments]

    def start(self, *arguments, **changes):
        with (self.folder / "output.txt").open("w") as output:
            return subprocess.Popen(
                self.command(*arguments, **changes),
                cwd=self.folder,
                env=self.environment,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=_heed_signals,
            )

    def run(self, *arguments, fails=False, **changes):
        process = self.start(*arguments, **changes)
        try:
            status = process.wait(600)
        finally:
            process.terminate()
        output = (self.folder / "output.txt").read_text()
        logs = (log.read_text()[-3000:] for log in self.folder.glob(".snakemake/cluster/*.log"))
        assert bool(status) == fails, "\n".join([output, *logs])
        assert "Traceback" not in output, output
        return output

    def planned(self, *arguments, **changes):
        """How many jobs of each rule a run would start."""
        rules = re.findall(r"^(?:local)?rule (\w+):", self.run("-n", *arguments, **changes), re.M)
        return dict(Counter(rule for rule in rules if rule != "all"))

    def table(self, name):
        return list(csv.DictReader((self.results / name).read_text().splitlines()))

    def summary(self, variant="global"):
        return json.loads((self.results / "search" / variant / "summary.json").read_text())

    def evaluated(self, variant="global"):
        journal = self.results / "search" / variant / "journal.jsonl"
        lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["event"] == "evaluated"]
