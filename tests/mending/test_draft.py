"""Patches applied to a copy of a config and a table."""

from pathlib import Path

import pytest

from delemera.audit.findings import Finding, Patch, Remedy, VariantChange
from delemera.config.loading import read_config_file, resolve_settings
from delemera.core.errors import DelemeraError
from delemera.inputs.scene_table import read_scene_table
from delemera.mending.draft import Draft, RefusedError
from delemera.mending.fix import Mending
from delemera.workflow.mended_copy import require_unedited
from delemera.workflow.project import Project, load_table

TABLE = """ID;DSM;Truth;dsm_nodata;truth_z_unit;Notes
=a;data/a.tif;data/lidar.tif;-9999;ft;"one; two"
b;data/b.tif;data/lidar.tif;;ft;
unrated;data/c.tif;;;;
"""
STEPS = ["steps.py:despike", {"use": "steps.py:clip", "with": {"low": 2}}]


@pytest.fixture
def draft(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tables").mkdir()
    Path("tables/mine.csv").write_text(TABLE, encoding="utf-16")
    config = {"scenes": "tables/mine.csv", "variants": ["clahe", {"name": "mine", "steps": STEPS}]}
    return Draft.of(config, settings := resolve_settings(config), load_table(settings))


def written(draft):
    draft.write()
    settings = resolve_settings(read_config_file(draft.config_path))
    return settings, read_scene_table(Path(settings.scenes))


def finding(patch, kind="kind", scenes=("b",)):
    return Finding(kind, "stage", scenes, "summary", {}, "remedy", 1.0, False, patch)


def test_an_unpatched_copy_means_what_the_original_does(draft, tmp_path):
    settings, table = written(draft)
    original = read_scene_table(Path("tables/mine.csv"))
    assert repr(table).replace("results/fix/../../", "") == repr(original).replace(
        f"{tmp_path}/", ""
    )
    assert (settings.results, len(settings.variants)) == ("results/fix/results", 2)
    assert "one; two" in draft.table_path.read_text()


def test_a_cell_of_the_truth_changes_on_all_rows_of_its_site(draft):
    _, table = written(draft.patched(Patch(cells={"b": {"truth_z_unit": "m"}})))
    assert [site.z_unit for site in table.sites.values()] == ["m"]


def test_a_step_is_dropped_and_a_normalisation_changed_in_one_variant_alone(draft):
    dropping = Remedy.dropping_steps("mine", ["steps.py:clip"])
    changing = Remedy.setting_in_variant("clahe", "normalize", "centred")
    assert dropping.sentence == (
        "In the config file, take `steps.py:clip` out of the `steps` of variant mine."
    )
    (clahe, mine) = written(draft.patched(dropping.patch).patched(changing.patch))[0].variants
    assert (clahe.name, clahe.normalize, mine.normalize) == ("clahe", "centred", "global")
    assert [step.use for step in mine.steps] == ["steps.py:despike"]


def test_a_leaking_band_is_taken_out_with_all_its_channels(draft):
    draft.config["variants"] = [{"name": "mine", "inputs": ["dsm", "cost.1", "cost.2", "left"]}]
    (mine,) = written(draft.patched(Remedy.dropping_inputs("mine", ["cost"]).patch))[0].variants
    assert mine.inputs == ("dsm", "left")


def test_the_demo_is_copied_with_its_own_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo = resolve_settings({})
    masked = Patch(variants=(VariantChange(None, {"mask_water": True}),))
    settings, table = written(Draft.of({}, demo, load_table(demo)).patched(masked))
    assert (settings.chips, len(table.scenes)) == (demo.chips, demo.demo.scenes)
    assert [(v.normalize, v.mask_water) for v in settings.variants] == [
        (v.normalize, True) for v in demo.variants
    ]


@pytest.mark.parametrize(
    ("patch", "why"),
    [
        (None, "needs a person"),
        (Patch(drop_rows=("=a", "b")), "no row would be left"),
        (Patch(cells={"=a": {"dsm_nodata": "255"}}), "already holds -9999"),
        (Patch(settings={"align.max_shift": 10**6}), "`align.max_shift`"),
    ],
)
def test_what_cannot_be_applied_is_left_with_its_reason(draft, patch, why):
    mending = Mending(draft, [finding(patch)])
    mending.repeat(lambda _: pytest.fail("nothing changed, so there is nothing to look at"))
    assert mending.applied == [] and why in next(mending.left()).why


def test_error_maps_are_mended_first_and_a_patch_that_fails_is_not_repeated(draft):
    feet = finding(Patch(cells={"b": {"dsm_z_unit": "ft"}}), "height_scale")
    its_effect = finding(Patch(drop_rows=("b",)), "flat_target")
    mending = Mending(draft, [its_effect, feet])
    mending.repeat(lambda _: [feet])
    assert [done.kind for done in mending.applied] == ["height_scale"]
    assert "In scenes.csv, set the column `dsm_z_unit` to ft for b." in mending.applied[0].change
    assert [left.why for left in mending.left()] == ["it is still found after its patch"]


def test_the_copy_moves_with_the_project(draft, tmp_path):
    draft.write()
    assert str(tmp_path) not in draft.table_path.read_text() + draft.config_path.read_text()


def test_an_edit_to_the_copy_is_not_overwritten(draft):
    draft.write()
    files = [draft.config_path, draft.table_path]
    require_unedited(files)
    draft.config_path.write_text(draft.config_path.read_text() + "seed: 3\n")
    with pytest.raises(DelemeraError, match=r"config.yaml: may hold your edits"):
        require_unedited(files)


def test_the_copy_notices_that_the_project_has_changed(draft):
    settings, _ = written(draft)
    Project(settings)
    Path("tables/mine.csv").write_text(TABLE + "\n\n")
    with pytest.raises(DelemeraError, match="has changed since `delemera fix` copied it"):
        Project(settings)
    Path("results/fix/copy.json").unlink()
    Project(settings)


def test_no_row_of_a_held_out_site_is_dropped(draft):
    draft.config["hold_out"] = {"sites": ["lidar"]}
    with pytest.raises(RefusedError, match="names lidar"):
        draft.patched(Patch(drop_rows=("=a",)))
