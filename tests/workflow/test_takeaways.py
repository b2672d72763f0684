"""A quick diagnosis from end to end: its verdict, its figures, and its report in a browser."""

import csv
import hashlib
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import delemera
from delemera.core.layout import Layout
from delemera.reporting.report import write_report
from delemera.reporting.results import Results
from tests.support.files import stereo_like, town, write_tif
from tests.support.pages import opened
from tests.support.stages import settings
from tests.support.workflow import Workflow

HOSTILE = "<script>alert(1)<b>$x^$"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workflow = Workflow(
        tmp_path_factory.mktemp("quick"),
        scenes="a",
        variants=["clahe", "global"],
        training={"steps_per_epoch": 20},
        chips={"size": 16},
        diagnose={"quick": True, "curves": True},
    )
    workflow.add_scene(HOSTILE, "<script>alert(2)</script>.tif")
    workflow.add_scene("absent", "<img src=x onerror=alert(3)>.tif", write=False)
    truth = town(200)
    write_tif(workflow.folder / "oracle.tif", np.abs(stereo_like(truth, 0) - truth))
    write_tif(workflow.folder / "flat.tif", np.full_like(truth, 0.3))
    write_tif(workflow.folder / "cm.tif", 100 * np.abs(stereo_like(truth, 0) - truth))
    workflow.columns += ["prediction_cm", "prediction_oracle", "prediction_flat"]
    workflow.rows = [[*row, "", "", ""] for row in workflow.rows]
    workflow.rows[0][-3:] = "cm.tif", "oracle.tif", "flat.tif"
    workflow.output = workflow.run()
    workflow.verdict = json.loads((workflow.results / "verdict.json").read_text())
    return workflow


def test_quick_mode_answers_on_the_terminal_without_a_search(finished):
    assert finished.verdict["variants"]["global"]["verdict"] == "learnable"
    assert {"better", "worse", "significant"} <= finished.verdict["comparisons"][0].keys()
    printed = " ".join(finished.output.split())
    assert "global learnable" in printed and f"Next: {finished.verdict['next']}" in printed
    assert "A network can learn" in printed and "never trained on the test ground" in printed
    assert not (finished.results / "search").exists()


def test_the_users_own_predictions_are_scored_where_they_have_any(finished):
    oracle, flat = (finished.verdict["predictions"][name] for name in ("oracle", "flat"))
    assert (oracle["verdict"], flat["verdict"]) == ("ahead", "no_skill")
    assert oracle["skill"] > 0.8
    assert list(oracle["breakdown"]["by_scene"]) == ["a"]
    assert oracle["cover"] == pytest.approx(0.5, abs=0.05)


def test_predictions_in_another_unit_get_no_score(finished):
    judged = finished.verdict["predictions"]["cm"]
    assert (judged["verdict"], judged["skill"]) == ("inconclusive", None)
    assert "`prediction_cm` gets no score" in finished.output
    assert "times too large" in (finished.results / "report.html").read_text()


def test_deleted_results_come_back_byte_for_byte_with_no_training(finished):
    def figures():
        return {path.name: path.read_bytes() for path in (finished.results / "figures").iterdir()}

    before = figures()
    shutil.rmtree(finished.results / "figures")
    assert finished.planned("figures") == {"draw_figures": 1, "figures": 1}
    assert "trainings (" not in finished.run("--forcerun", "run_trials")
    assert figures() == before
    assert len(before) == 14 * 3 + 1


def test_a_deleted_table_that_no_rule_declares_comes_back(finished):
    table = finished.results / "tables/comparisons.tex"
    before = table.read_bytes()
    table.unlink()
    finished.run()
    assert table.read_bytes() == before
    assert finished.planned() == {}


def test_a_figures_numbers_are_the_verdicts(finished):
    rows = csv.DictReader((finished.results / "figures/skills.csv").read_text().splitlines())
    drawn = {row["variant"]: float(row["skill"]) for row in rows if row["predictor"] == "champion"}
    assert drawn == {name: found["skill"] for name, found in finished.verdict["variants"].items()}


def test_the_tables_and_captions_hold_the_verdicts_numbers(finished):
    found = finished.verdict["variants"]["global"]
    row = next(row for row in finished.table("tables/skills.csv") if row["variant"] == "global")
    assert [float(row[end]) for end in ("low", "high")] == found["interval"]
    latex = (finished.results / "tables/skills.tex").read_text()
    assert f"global & champion & ${found['skill']:.3f}$" in latex
    captions = (finished.results / "figures/captions.txt").read_text()
    assert f"{found['test_blocks']} test blocks" in captions and "networks of 40 steps" in captions


def test_python_gets_the_verdict_the_networks_inputs_and_a_figure(finished):
    assert delemera.read_verdict(finished.results).answer == finished.verdict["answer"]
    chips = delemera.open_chips(finished.results).load()
    heights = chips.dsm.where(chips.counted).values[chips.split.values == "train"]
    chip = next(delemera.network_inputs(finished.results, "global", "test"))
    expected = (chips.dsm.values[chip.index] - np.nanmean(heights)) / np.nanstd(heights)
    seen = chip.inputs[chip.channels.index("dsm")]
    np.testing.assert_allclose(seen, np.nan_to_num(expected), atol=1e-3)
    titles = [axis.get_title() for axis in delemera.draw_figure(finished.results, "skills").axes]
    assert [title.partition(":")[0] for title in titles] == ["(a) clahe", "(b) global"]
    with pytest.raises(delemera.DelemeraError, match="Choose from skills, comparisons"):
        delemera.draw_figure(finished.results, "fitness")


def test_snakemakes_own_report_holds_ours(finished):
    finished.run("--report", "snakemake.html")
    page = (finished.folder / "snakemake.html").read_text()
    assert "report.html" in page and "sparsification.pdf" in page


@pytest.mark.parametrize("width", [360, 1280])
def test_the_report_opens_alone_and_shows_users_text_as_text(finished, browser, tmp_path, width):
    page, troubles = opened(
        browser, shutil.copy(finished.results / "report.html", tmp_path / "r.html"), width
    )
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    text = page.inner_text("main")
    assert page.inner_text(".headline") == finished.verdict["answer"][0].replace("`", "")
    for shown in (HOSTILE, "<script>alert(2)</script>.tif", "<img src=x onerror=alert(3)>.tif: no"):
        assert shown in text
    assert hashlib.sha256((finished.folder / "a.tif").read_bytes()).hexdigest() in text
    assert page.evaluate("[...document.images].map(one => one.naturalWidth > 0)") == [True] * 14
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert troubles == []


def test_1500_scenes_sort_and_filter(finished, browser, tmp_path):
    layout = Layout(shutil.copytree(finished.results, tmp_path / "results"))
    results = Results(layout, ["a"], settings().clahe)
    names = [f"s{number}" for number in range(1500)]
    results.scenes = [
        replace(results.scenes[0], id=name, dx=(7 * number) % 1500 - 750)
        for number, name in enumerate(names)
    ]
    layout.chip_table().write_text("id,kept\n" + "".join(f"{name},1\n" for name in names))
    write_report(results, settings(), [])
    page, troubles = opened(browser, layout.report(), 360)

    def column(index):
        cells = f"#scene-table tbody tr:not([hidden]) td:nth-child({index})"
        return page.eval_on_selector_all(cells, "cells => cells.map(cell => cell.textContent)")

    page.click("#scene-table button:text-is('dx (m)')")
    assert list(map(float, column(6))) == list(range(-750, 750))
    for _ in range(2):
        page.click("#scene-table button:text-is('id')")
    assert column(1) == names[::-1]
    page.fill("#filter", "S149")
    assert column(1) == [*names[:1489:-1], "s149"]
    assert troubles == []
