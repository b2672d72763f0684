"""Each fault is planted in one scene of three, and the audit must name that kind and scene."""

import shutil

import numpy as np
import pytest

from delemera.audit.run import audit_scenes
from delemera.core.records import as_json
from tests.support.files import NORTH, WEST, placed, stereo_like, town, write_tif
from tests.support.stages import Stages

TRUTH = town(240)


def ortho(seed):
    return np.random.default_rng(seed).integers(1, 255, TRUTH.shape).astype("u1")


class Site(Stages):
    def add(self, scene, dsm=None, transform=None, water=None, site="site", **orthos):
        seed = ord(scene)
        dsm = stereo_like(TRUTH, seed) if dsm is None else dsm.astype("f4")
        images = {"left": ortho(seed), "right": ortho(seed + 100)} | orthos
        paths = {
            side: write_tif(self.folder / f"{scene}_{side}.tif", image, transform)
            for side, image in images.items()
            if image is not None
        }
        mask = water is not None and write_tif(self.folder / "water.tif", water.astype("u1"))
        path = write_tif(self.folder / f"{scene}.tif", dsm, transform)
        self.errors(path, scene, mask or None, max_shift=3, orthos=paths, site=site)

    def findings(self, always_masks=False):
        return as_json(audit_scenes(self.layout, list("abc"), always_masks))["findings"]

    def only_finding(self, kind, scenes):
        (found,) = self.findings()
        assert (found["kind"], found["scenes"]) == (kind, list(scenes))
        assert found["stage"] and found["remedy"] and scenes[-1] in found["summary"]
        return found["evidence"][scenes[-1]] | {"corrupts": found["corrupts_scores"]}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("clean"))
    site.grid(write_tif(site.folder / "truth.tif", TRUTH))
    for scene in "abc":
        site.add(scene)
    return site


@pytest.fixture
def site(clean, tmp_path):
    return Site(shutil.copytree(clean.folder, tmp_path / "site"))


def test_clean_scenes_have_no_finding(site):
    assert site.findings() == []


def test_a_shift_beyond_the_reach_is_measured(site):
    site.add("c", transform=placed(east=24, north=-15))
    evidence = site.only_finding("misaligned", "c")
    assert (evidence["dx"], evidence["dy"]) == pytest.approx((24, -15), abs=1.6)


def test_a_vertical_offset(site):
    site.add("c", stereo_like(TRUTH) - 31)
    assert site.only_finding("vertical_offset", "c")["dz_m"] == pytest.approx(-31, abs=0.05)


@pytest.mark.parametrize("scale", [1 / 0.3048, 0.3048])
def test_feet_on_either_side(site, scale):
    site.add("c", stereo_like(TRUTH) * scale)
    assert site.only_finding("height_scale", "c")["scale"] == pytest.approx(scale, rel=0.1)


def test_a_dsm_of_another_town(site):
    site.add("c", stereo_like(town(240, seed=5)))
    assert site.only_finding("mismatched_pair", "c")["correlation"] < 0.4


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


def test_what_corrupts_the_scores_ranks_first(site):
    site.add("a", stereo_like(TRUTH, 1) + 20)
    site.add("b", right=None)
    site.add("c", TRUTH)
    kinds = [found["kind"] for found in site.findings()]
    assert kinds == ["flat_target", "dead_channel", "vertical_offset"]
