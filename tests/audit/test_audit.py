"""Each fault is planted in one scene of three, and the audit must name that kind and scene."""

import json

import numpy as np
import pytest
from affine import Affine
from scipy import ndimage

from delemera.audit.findings import Audit
from delemera.audit.pairs import audit_pairs
from delemera.audit.values import RangeAudit
from delemera.geodata.pairs.records import PairRecord
from tests.support.audited import TRUTH, ortho
from tests.support.files import NORTH, WEST, placed, stereo_like, town, write_tif


def test_clean_scenes_have_no_finding(site):
    assert site.findings() == []


def test_a_shift_beyond_the_reach_is_measured(site):
    site.add("c", transform=placed(east=24, north=-15))
    evidence = site.only_finding("misaligned", "c")
    assert (evidence["dx"], evidence["dy"]) == pytest.approx((24, -15), abs=1.6)
    assert evidence["patch"]["settings"] == {"align.max_shift": 30}


def test_a_vertical_offset(site):
    site.add("c", stereo_like(TRUTH) - 31)
    assert site.only_finding("vertical_offset", "c")["dz_m"] == pytest.approx(-31, abs=0.05)


@pytest.mark.parametrize("scale", [1 / 0.3048, 0.3048])
def test_feet_on_either_side(site, scale):
    site.add("c", stereo_like(TRUTH) * scale)
    assert site.only_finding("height_scale", "c")["scale"] == pytest.approx(scale, rel=0.1)


def test_a_dsm_of_another_town(site):
    other = town(240, seed=5)
    site.add("c", stereo_like(other), left=ortho(1, other), right=ortho(2, other))
    assert site.only_finding("mismatched_pair", "c")["correlation"] < 0.4


def test_a_dsm_of_noise_is_not_called_misaligned(site):
    noise = np.random.default_rng(0).normal(0, 15, TRUTH.shape)
    site.add("c", TRUTH.mean() + np.kron(noise[::3, ::3], np.ones((3, 3))))
    assert [found["kind"] for found in site.findings()] == ["noise"]


def test_flat_ground_is_no_mismatch(site):
    flat = np.full(TRUTH.shape, 20, "f4")
    site.grid(write_tif(site.folder / "flat.tif", flat), site="flat")
    site.add("c", stereo_like(flat), site="flat")
    assert site.findings() == []


def noisy(heights, where):
    return np.where(where, heights + np.random.default_rng(1).normal(0, 8, where.shape), heights)


def test_water_matters_unless_every_variant_masks_it(site):
    water = np.indices(TRUTH.shape)[0] < 24
    site.add("c", dsm := noisy(stereo_like(TRUTH), water), water=water)
    evidence = site.only_finding("water", "c")
    share = np.abs(dsm - TRUTH)[water].sum() / np.abs(dsm - TRUTH).sum()
    assert (evidence["pixel_share"], evidence["error_share"]) == pytest.approx(
        (0.1, share), abs=0.04
    )
    assert site.findings(always_masks=True) == []


@pytest.mark.parametrize(("level", "kinds"), [(15, ["water"]), (45, [])])
def test_a_lake_with_no_mask_is_noticed_but_not_a_flat_roof(site, level, kinds):
    patch = np.zeros(TRUTH.shape, bool)
    patch[60:140, 80:170] = True
    truth = np.where(patch, np.float32(level), TRUTH)
    site.grid(write_tif(site.folder / "lake.tif", truth), site="lake")
    site.add("c", noisy(stereo_like(truth), patch), site="lake")
    assert [found["kind"] for found in site.findings(always_masks=True)] == kinds


def test_a_new_building_needs_a_second_dsm_to_confirm_it(site):
    built = TRUTH.copy()
    built[100:140, 40:80] = 45
    site.add("c", built + stereo_like(TRUTH * 0, 1))
    assert site.findings() == []
    site.add("b", built + stereo_like(TRUTH * 0, 2))
    evidence = site.only_finding("ground_change", "bc")
    assert evidence["area_m2"] == pytest.approx(400, rel=0.2)
    east, _, north, *_ = evidence["place"].split()
    assert (float(east), float(north)) == pytest.approx((WEST + 30, NORTH - 60), abs=2)


@pytest.mark.parametrize("right", [np.full(TRUTH.shape, 255, "u1"), ortho(ord("c")), None])
def test_a_blank_copied_or_absent_ortho(site, right):
    site.add("c", right=right)
    assert not site.only_finding("dead_channel", "c")["corrupts"]


def test_a_copy_that_was_moved_raised_and_rounded(site):
    site.add("c", (stereo_like(TRUTH, ord("a")) + 2).round(2), placed(east=1))
    assert site.only_finding("duplicate_scene", "ac")["same_as"] == "a"


def test_the_truth_given_as_a_dsm(site):
    site.add("c", TRUTH)
    assert site.only_finding("flat_target", "c")["corrupts"]


@pytest.mark.parametrize(("fill", "corrupts"), [(-9999, False), (-100, True), (255, True)])
def test_untagged_voids_whether_or_not_they_were_masked(site, fill, corrupts):
    dsm = stereo_like(TRUTH)
    dsm[:12] = fill
    site.add("c", dsm)
    evidence = site.only_finding("untagged_nodata", "c")
    assert evidence["corrupts"] == corrupts
    assert evidence.get("value_m") == fill or evidence["pixels"] == 12 * 240


@pytest.mark.parametrize("water", [None, np.indices(TRUTH.shape)[0] > 235])
def test_a_level_roof_under_a_dsms_fill_is_no_fill_of_the_truth(site, water):
    truth = TRUTH.copy()
    truth[60:90, 60:120] = 60
    site.add_truth("roofed", truth)
    dsm = stereo_like(truth)
    dsm[55:95, 55:125] = -100
    site.add("c", dsm, water=water, site="roofed")
    patches = [found["patch"] for found in site.findings(scenes="c")]
    assert [patch["cells"] for patch in patches if patch] == [{"c": {"dsm_nodata": "-100"}}]


def test_nan_needs_no_tag_and_hides_no_other_void(site):
    dsm = stereo_like(TRUTH)
    dsm[:12] = np.nan
    site.add("c", dsm)
    assert site.findings(scenes="c") == []
    dsm[-12:] = -9999
    site.add("c", dsm)
    (masked,) = site.findings(scenes="c")
    assert masked["minor"] and "`dsm_nodata` to -9999" in masked["remedy"]


def test_what_corrupts_the_scores_ranks_first(site):
    site.add("a", stereo_like(TRUTH, 1) + 20)
    site.add("b", right=None)
    site.add("c", TRUTH)
    kinds = [found["kind"] for found in site.findings()]
    assert kinds == ["flat_target", "dead_channel", "vertical_offset"]


def test_a_fine_dsm_may_be_good_to_centimetres(site):
    fine, pixels = TRUTH / 10, placed(pixel=0.05)
    site.add_truth("drone", fine, pixels)
    for noise, kinds in ((0.03, []), (0.002, ["flat_target"])):
        dsm = fine + np.random.default_rng(0).normal(0, noise, fine.shape)
        site.add("c", dsm, pixels, site="drone")
        assert [found["kind"] for found in site.findings(scenes="c")] == kinds


@pytest.mark.parametrize(("scale", "unit"), [(1.15, 1 / 1.15), (0.8, 1.25)])
def test_heights_a_little_out_of_scale(site, scale, unit):
    site.add("c", stereo_like(TRUTH) * scale)
    cells = site.only_finding("height_scale", "c")["patch"]["cells"]
    assert float(cells["c"]["dsm_z_unit"]) == pytest.approx(unit, rel=0.02)


def test_a_mild_error_of_scale_hides_no_tilt(site):
    noise = np.random.default_rng(0).normal(0, 1.2, TRUTH.shape)
    site.add("c", 1.08 * TRUTH + noise + 0.02 * 0.5 * np.arange(240))
    corrupts = {found["kind"]: found["corrupts_scores"] for found in site.findings(scenes="c")}
    assert "tilt" in corrupts and corrupts["height_scale"] is False


def test_the_truth_is_blamed_only_if_all_its_dsms_disagree_with_it(site):
    site.add("c", stereo_like(TRUTH) * 0.3048)
    assert list(site.only_finding("height_scale", "c")["patch"]["cells"]["c"]) == ["dsm_z_unit"]
    site.add_truth("feet", TRUTH / 0.3048)
    site.add("c", site="feet")
    assert site.only_finding("height_scale", "c")["patch"]["cells"] == {"c": {"truth_z_unit": "ft"}}


def test_a_truth_in_metres_that_was_read_as_feet_is_blamed_before_the_dsm(site):
    site.add_truth("shrunk", TRUTH, z_unit="ft")
    site.add("c", site="shrunk")
    evidence = site.only_finding("height_scale", "c")
    assert "set the column `truth_z_unit` to m for c" in evidence["remedy"]


@pytest.mark.parametrize("per_km", [8, 150])
def test_a_tilt_of_any_size(site, per_km):
    site.add("c", stereo_like(TRUTH) + per_km / 1000 * 0.5 * (np.arange(240) - 120))
    evidence = site.only_finding("tilt", "c")
    assert (evidence["tilt_east"], evidence["tilt_north"]) == pytest.approx((per_km, 0), abs=0.5)
    assert evidence["patch"]["cells"] == {"c": {"align_remove": "tilt"}}


@pytest.mark.parametrize(("degrees", "within"), [(0.8, 0.1), (-12, 1), (90, 1)])
def test_a_turn_of_any_size(site, degrees, within):
    site.add("c", transform=Affine.rotation(degrees, (WEST + 60, NORTH - 60)) * placed())
    assert site.only_finding("rotation", "c")["degrees"] == pytest.approx(degrees, abs=within)


def test_a_dsm_that_is_upside_down(site):
    site.add("c", stereo_like(TRUTH)[::-1], left=ortho(1)[::-1], right=ortho(2)[::-1])
    assert site.only_finding("mismatched_pair", "c")["mirror"] == "north to south"


def test_a_bare_earth_truth_is_not_called_a_change_or_a_mismatch(site):
    site.add_truth("bare", ndimage.gaussian_filter(ndimage.grey_opening(TRUTH, 70), 6))
    for scene in "bc":
        site.add(scene, site="bare")
    evidence = site.only_finding("bare_earth_truth", "bc")
    assert evidence["raised_share"] == pytest.approx((TRUTH > 24).mean(), abs=0.03)
    assert evidence["patch"] is None


def test_a_coarse_truth(site):
    site.add_truth("coarse", TRUTH.reshape(60, 4, 60, 4).mean(axis=(1, 3)), placed(pixel=2))
    site.add("c", site="coarse")
    assert site.only_finding("coarse_truth", "c")["ratio"] == 4


@pytest.mark.parametrize("sides", [["right"], ["left", "right"]])
def test_orthos_five_metres_off(site, sides):
    site.add("c", **{side: np.roll(ortho(n), (-6, 8), (0, 1)) for n, side in enumerate(sides)})
    evidence = site.only_finding("ortho_mismatch", "c")
    assert evidence["channel"] == sides[0]
    assert (evidence["east_m"], evidence["north_m"]) == pytest.approx((4, 3), abs=0.7)


def test_a_flipped_ortho(site):
    site.add("c", left=ortho(1)[::-1])
    assert site.only_finding("ortho_mismatch", "c")["flip"] == "flipped north to south"


def test_orthos_of_another_town_need_a_scene_that_shows_they_could_match(site):
    other = town(240, seed=5)
    site.add("c", left=ortho(1, other), right=ortho(2, other))
    assert site.only_finding("ortho_mismatch", "c")["witness"] == "a's"
    assert site.findings(scenes="c") == []


def test_orthos_of_8_and_of_16_bits(site):
    site.add("c", left=ortho(1).astype("u2") * 257, right=ortho(2).astype("u2") * 257)
    evidence = site.only_finding("band_range", "c")
    assert evidence["level"] / evidence["usual_level"] == pytest.approx(257, rel=0.05)
    assert "set `normalize: local` in every variant" in evidence["remedy"]


def test_a_pair_out_of_range_is_named_for_its_first_channel():
    channels = ["left", "right", *(f"cost.{number}" for number in range(50))]
    figures = {"statistics": {"mae": 1.0}, "on_ground": True}
    pairs = [
        PairRecord(id=name, site="", dsm="", levels=dict.fromkeys(channels, level), **figures)
        for name, level in [("a", 1), ("b", 1), ("c", 257)]
    ]
    ranges = RangeAudit()
    assert not list(audit_pairs(pairs, set(), ranges))
    (symptom,) = ranges.symptoms()
    assert symptom.evidence["channel"] == "the left ortho" and symptom.patch


def test_an_audit_of_version_one_loads(tmp_path):
    finding = {"kind": "water", "stage": "normalize", "scenes": ["a"], "summary": "", "remedy": ""}
    finding |= {"evidence": {"a": {"pixel_share": 0.1}}, "impact": 0.2, "corrupts_scores": False}
    (tmp_path / "a.json").write_text(json.dumps({"format": 1, "scenes": 1, "findings": [finding]}))
    (loaded,) = Audit.load(tmp_path / "a.json").findings
    assert (loaded.scenes, loaded.patch, loaded.variant) == (("a",), None, None)


def test_trees_that_only_the_truth_has_are_named(site):
    rng = np.random.default_rng(0)
    crowns = np.zeros_like(TRUTH)
    crowns[20:220, 30:60] = rng.uniform(4, 14, (200, 30))
    site.add_truth("wooded", np.where(TRUTH < 24, TRUTH + crowns, TRUTH))
    site.add("a", site="wooded")
    (found,) = site.findings(scenes="a")
    assert (found["kind"], found["minor"], found["patch"]) == ("vegetation", False, None)
    assert "% of the error in 1 of 1 scenes" in found["cost"]


def test_a_slight_error_of_scale_is_minor_and_never_listed_with_a_large_one(site):
    level = np.median(TRUTH)
    for scene, scale in [("a", 1.07), ("b", 1.25)]:
        noise = np.random.default_rng(ord(scene)).normal(0, 1, TRUTH.shape)
        site.add(scene, level + scale * (TRUTH - level) + noise)
    large, slight = (found for found in site.findings() if found["kind"] == "height_scale")
    assert (large["scenes"], large["minor"], list(large["patch"]["cells"])) == (["b"], False, ["b"])
    assert (slight["scenes"], slight["minor"], slight["patch"]) == (["a"], True, None)
