"""What `check` and `init` foresee, held against what the stages then do."""

import csv
import re
from argparse import Namespace

import numpy as np
import pytest

import delemera
from delemera.cli.project_commands import init_command
from delemera.config.loading import read_config_file, resolve_settings
from delemera.core.errors import DelemeraError
from delemera.inputs.scene_table import read_scene_table
from delemera.project.check import check_project
from delemera.project.forecast import Workload, describe_duration
from tests.support.files import placed, town, write_tif

TOWN = town(400)
GREY = (TOWN * 6).astype("u1")


def checked(folder, rows, header="id,dsm,truth", **config):
    (folder / "scenes.csv").write_text(f"{header}\n{rows}\n")
    settings = resolve_settings({"scenes": "-", "results": str(folder / "results")} | config)
    check_project(settings, read_scene_table(folder / "scenes.csv"), folder / "check.txt")
    return (folder / "check.txt").read_text()


def test_the_forecast_heeds_voids_in_both_and_matches_the_run(stages, tmp_path):
    dsm, truth = TOWN.copy(), TOWN[:330].copy()
    dsm[:, :110], truth[:90] = np.nan, np.nan
    stages.grid(write_tif(tmp_path / "t.tif", truth))
    stages.errors(write_tif(tmp_path / "a.tif", dsm), max_shift=2)
    stages.chips("a", size=24)
    chips = delemera.open_chips(stages.layout.root)
    blocks = set(chips.block.values[chips.split.values == "test"])
    text = checked(tmp_path, "a,a.tif,t.tif", chips={"size": 24})
    found = re.search(r"is possible, with about (\d+) chips of 24 pixels and (\d+) test", text)
    assert int(found[1]) == pytest.approx(chips.sizes["chip"], rel=0.1)
    assert int(found[2]) == pytest.approx(len(blocks), abs=2)


def test_too_few_test_blocks_come_with_a_size_that_works(tmp_path):
    write_tif(tmp_path / "a.tif", TOWN)
    text = checked(tmp_path, "a,a.tif,a.tif", chips={"size": 128})
    assert "Warning: no verdict is possible" in text
    size = int(re.search(r"Set `chips.size` to (\d+)", text)[1])
    assert "A verdict is possible" in checked(tmp_path, "a,a.tif,a.tif", chips={"size": size})
    write_tif(tmp_path / "a.tif", TOWN[:120, :120])
    assert "Add ground" in checked(tmp_path, "a,a.tif,a.tif", chips={"size": 32})


def test_orthos_of_8_and_16_bits_are_named(tmp_path):
    write_tif(tmp_path / "a.tif", TOWN)
    write_tif(tmp_path / "8.tif", GREY)
    write_tif(tmp_path / "8_in_16.tif", GREY.astype("u2"))
    write_tif(tmp_path / "11.tif", GREY.astype("u2") * 8)

    def with_second(ortho):
        rows = f"a,a.tif,a.tif,8.tif\nb,a.tif,a.tif,{ortho}"
        return checked(tmp_path, rows, "id,dsm,truth,left", chips={"size": 32})

    assert re.search(
        r"bit depth: 8 bits \(.*8.tif\); 9 to 16 bits \(.*11.tif", with_second("11.tif")
    )
    assert "bit depth" not in with_second("8_in_16.tif")


def test_an_ortho_given_as_a_dsm_is_found(tmp_path):
    write_tif(tmp_path / "left_bank.tif", TOWN)
    write_tif(tmp_path / "a_left.tif", GREY)
    write_tif(tmp_path / "stretched.tif", GREY)
    with pytest.raises(DelemeraError, match=r"a_left.tif: is named as an ortho"):
        checked(tmp_path, "a,a_left.tif,left_bank.tif", chips={"size": 32})
    rows = "a,stretched.tif,left_bank.tif\nb,left_bank.tif,left_bank.tif"
    (warning,) = re.findall("Warning: .*", checked(tmp_path, rows, chips={"size": 32}))
    assert "stretched.tif: holds whole numbers from 0 to 255" in warning


def test_the_time_follows_the_work_and_the_cores():
    def minutes(scenes=10, cores=2, **config):
        work = Workload(scenes=scenes, dsm_pixels=scenes * 10**6)
        text = describe_duration(work, resolve_settings({"scenes": "-"} | config), cores)
        count, unit = re.search(r"roughly (\d+) (\w)", text).groups()
        return int(count) * {"m": 1, "h": 60}[unit]

    assert minutes(diagnose={"quick": True}) < minutes() < minutes(search={"births": 600})
    assert minutes() < minutes(scenes=2000, cores=8) < minutes(scenes=2000)


def test_init_pairs_what_lies_on_the_dsm_and_chooses_a_size_for_a_verdict(tmp_path, capsys):
    for name in "ab":
        write_tif(tmp_path / f"in/{name}_dsm.tif", TOWN)
        write_tif(tmp_path / f"in/{name}_left.tif", GREY)
    write_tif(tmp_path / "in/a_right.tif", GREY[:50], False, None)
    write_tif(tmp_path / "in/b_right.tif", GREY, placed(east=900))
    truth, folder = write_tif(tmp_path / "in/lidar.tif", TOWN), tmp_path / "mine"
    init_command(
        Namespace(
            folder=folder,
            dsms=[str(tmp_path / "in/*.tif")],
            truth=str(truth),
            pairs=None,
            paper=False,
        )
    )
    printed = capsys.readouterr().out
    assert "left: 2 of 2, such as in/a_left.tif for in/a_dsm.tif" in printed
    assert "a_right.tif has no geotransform" in printed
    assert "b_right.tif does not overlap" in printed

    table = read_scene_table(folder / "scenes.csv")
    assert {name: scene.orthos for name, scene in table.scenes.items()} == {
        f"{name}_dsm": {"left": str(tmp_path / f"in/{name}_left.tif")} for name in "ab"
    }
    columns = csv.DictReader((folder / "scenes.csv").read_text().splitlines()).fieldnames
    assert {"site", "dsm_crs", "truth_z_unit", "exclude"} <= set(columns)
    config = read_config_file(folder / "config.yaml") | {"results": str(folder / "results")}
    check_project(resolve_settings(config), table, folder / "check.txt")
    assert "A verdict is possible" in capsys.readouterr().out
