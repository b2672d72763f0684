"""`init` and `watch`, and the arguments of `run`. tests/workflow/test_installed.py runs them."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from snakemake.cli import parse_args

import delemera as package
from delemera.__main__ import main
from delemera.core.files import write_record
from delemera.core.progress import STATUS, Status
from delemera.core.records import save
from delemera.inputs.scene_table import read_scene_table
from delemera.search.folder import locked
from delemera.workflow.api import QUICK_CONFIG, project_command
from tests.support.files import REPO
from tests.support.stages import resolve_config


def delemera(folder, *words, fails=False):
    command = [sys.executable, "-m", "delemera", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert bool(done.returncode) == fails and "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_init_lists_every_dsm_once_under_an_id_of_its_own(tmp_path):
    names = ["x/dsm.tif", "y/dsm.tif", "y/DSM.tif", "p/=a, {é}.tif", "y/dsm.tfw", "y/lidar.tif"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    delemera(tmp_path, "init", "p", "--dsms", "*/*", "x/dsm.tif", "--truth", "y/lidar.tif")
    table = read_scene_table(tmp_path / "p/scenes.csv")
    dsms = [scene.dsm.path for scene in table.scenes.values()]
    assert sorted(dsms) == sorted(str(tmp_path / name) for name in names[:4])
    assert [site.path for site in table.sites.values()] == [str(tmp_path / "y/lidar.tif")]
    assert "matches no file" in delemera(tmp_path, "init", "q", "--dsms", "z/*", fails=True)
    assert not (tmp_path / "q").exists()


def test_inits_comments_show_the_real_defaults_and_it_replaces_nothing(tmp_path):
    delemera(tmp_path, "init", ".")
    uncommented = re.sub(r"(?m)^#(?=\w|  )", "", (tmp_path / "config.yaml").read_text())
    assert len(given := yaml.safe_load(uncommented)) > 5
    first = {"name": "surface", "target": "surface", "start": "base", "inputs": ["dsm"]}
    assert resolve_config(given) == resolve_config({"scenes": "scenes.csv", "variants": [first]})
    for name in ("config.yaml", "scenes.csv", "Snakefile", "summit/config.yaml"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    assert "DSMs were not added" in delemera(tmp_path, "init", ".", "--dsms", "Snakefile")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("words", "configs", "targets"),
    [
        ("-c3 check", ["config.yaml"], ["check"]),
        ("-c3 --configfile a.yaml --config seed=1 -- chips", ["config.yaml", "a.yaml"], ["chips"]),
        ("--cores 3 -d elsewhere", [], []),
    ],
)
def test_run_puts_the_folders_config_beneath_the_users(
    tmp_path, monkeypatch, words, configs, targets
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").touch()
    _, parsed = parse_args(project_command(words.split())[3:])
    assert [path.name for path in parsed.configfile] == configs
    assert (list(parsed.targets), parsed.cores) == (targets, 3)


@pytest.mark.parametrize(
    ("words", "was_quick", "is_quick"),
    [
        ("figures", True, True),
        ("-c 2 -R draw_figures -- report figures", True, True),
        ("figures", False, False),
        ("figures search", True, False),
        ("-R figures", True, True),
        ("figures accuracy", True, True),
        ("out/report.html", True, True),
        ("-R figures -- all", True, False),
        ("", True, False),
        ("--config results=other -- figures", True, False),
    ],
)
def test_only_drawing_follows_a_quick_verdict(tmp_path, monkeypatch, words, was_quick, is_quick):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text("results: out\n")
    write_record(tmp_path / "out/verdict.json", {"quick": was_quick})
    assert (str(QUICK_CONFIG) in project_command(words.split())) == is_quick


def test_on_windows_the_command_and_the_library_say_what_they_need(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    with pytest.raises(SystemExit, match="Error: delemera needs Linux"):
        main()
    with pytest.raises(package.DelemeraError, match="needs Linux"):
        package.rate("base", [], "rated")


def test_the_command_starts_without_posix_modules():
    program = "import sys; sys.modules.update(fcntl=None, resource=None); import delemera.__main__"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_run_names_the_line_of_a_config_that_is_no_yaml(tmp_path):
    (tmp_path / "config.yaml").write_text("chips:\n\tsize: 64\n")
    assert re.search(
        r"(?s)config.yaml: cannot be read.*line 2", delemera(tmp_path, "run", fails=True)
    )


def test_run_leaves_the_cores_to_a_profile():
    assert parse_args(project_command(["--profile", str(REPO / "summit")])[3:])[1].cores == 42


def test_watch_reads_a_journal_that_is_being_written_and_changes_nothing(tmp_path):
    assert "holds no search" in delemera(tmp_path, "watch", fails=True)
    (tmp_path / "config.yaml").write_text("results: out\n")
    (folder := tmp_path / "out/search/global").mkdir(parents=True)
    entries = [{"event": "born", "birth": birth} for birth in range(4)] + [
        {"event": "evaluated", "birth": birth, "status": status, "fitness": fitness}
        | {"worker": "w", "started": 10 * birth, "finished": 10 * birth + 7}
        for birth, status, fitness in [(0, "ok", 0.1), (1, "ok", 0.25), (2, "diverged", None)]
    ]
    lines = [json.dumps(entry | {"format": 1, "parent": None, "genome": {}}) for entry in entries]
    (folder / "journal.jsonl").write_text("\n".join([*lines, '{"event": "evalu']))
    with locked(folder):
        save(folder / STATUS, Status(9, "URL", ends=0))
        running = delemera(tmp_path, "watch")
    for part in (
        "global: running",
        "3 births finished, 1 under way",
        "0.250 (birth 1; 1 ",
        "00:07",
    ):
        assert part in running
    assert "1 diverged" in running and "9 births, about 00:00 left\n  dashboard: URL" in running
    before = contents(tmp_path)
    assert "not running. 3 births finished, 1 interrupted" in delemera(folder, "watch")
    assert contents(tmp_path) == before
    assert (folder / "journal.jsonl").read_text().endswith("evalu")
