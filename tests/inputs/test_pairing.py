"""The layouts are those in the source and manuals of s2p, CARS, Ames Stereo Pipeline and MicMac."""

import numpy as np
import pytest

from delemera.project.listing import make_first_table
from delemera.project.pairing import pair_by_name
from tests.support.files import placed, stereo_like, town, write_tif


def paired(folder, names, pattern="**/*.tif"):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return {
        str(dsm.relative_to(folder)): {key: str(f.relative_to(folder)) for key, f in row.items()}
        for dsm, row in pair_by_name(sorted(folder.glob(pattern))).items()
    }


@pytest.mark.parametrize("pattern", ["*.tif", "*_dsm.tif"])
def test_suffixes_pair_whether_or_not_the_glob_takes_the_orthos(tmp_path, pattern):
    names = "1_dsm.tif 1_left.tif 1_right.tif 1_left.tfw 11_dsm.tif 11_Left.TIF 2_left.tif"
    assert paired(tmp_path, names, pattern) == {
        "1_dsm.tif": {"left": "1_left.tif", "right": "1_right.tif"},
        "11_dsm.tif": {"left": "11_Left.TIF"},
    }


def test_prefixes_and_a_truth_for_each(tmp_path):
    assert paired(tmp_path, "dsm_66.tif left_66.tif truth_66.tif dsm_67.tif lidar_67.laz") == {
        "dsm_66.tif": {"left": "left_66.tif", "truth": "truth_66.tif"},
        "dsm_67.tif": {"truth": "lidar_67.laz"},
    }


@pytest.mark.parametrize("pattern", ["*/*.tif", "dsms/*.tif"])
def test_a_folder_for_each_kind(tmp_path, pattern):
    names = "dsms/a.tif dsms/b.tif ortho/a_left.tif ortho/a_right.tif ortho/b.tif cost/b.tif"
    assert paired(tmp_path, names, pattern) == {
        "dsms/a.tif": {"left": "ortho/a_left.tif", "right": "ortho/a_right.tif"},
        "dsms/b.tif": {"left": "ortho/b.tif", "band_cost": "cost/b.tif"},
    }


def test_s2p(tmp_path):
    tile = "a/tiles/row_0000150_height_350/col_0000150_width_350"
    names = f"a/dsm.tif a/confidence.tif b/dsm.tif {tile}/dsm.tif {tile}/pair_1/rectified_ref.tif"
    assert paired(tmp_path, names) == {
        "a/dsm.tif": {"band_confidence": "a/confidence.tif"},
        "b/dsm.tif": {},
    }


def test_cars_old_and_new(tmp_path):
    new = "dsm image performance_map ambiguity weights filling classification contributing_pair dtm"
    names = " ".join(f"new/dsm/{name}.tif" for name in new.split())
    names += " new/dump_dir/dem_generation/dem_median.tif old/dsm.tif old/clr.tif old/msk.tif"
    assert paired(tmp_path, names) == {
        "new/dsm/dsm.tif": {
            "left": "new/dsm/image.tif",
            "band_ambiguity": "new/dsm/ambiguity.tif",
            "band_performance": "new/dsm/performance_map.tif",
        },
        "old/dsm.tif": {"left": "old/clr.tif"},
    }


def test_ames_stereo_pipeline(tmp_path):
    ends = "DEM DRG IntersectionErr L R L_sub lMask_sub D D_sub RD F GoodPixelMap PC DEM_HILLSHADE"
    assert paired(tmp_path, " ".join(f"run-{end}.tif" for end in ends.split())) == {
        "run-DEM.tif": {"left": "run-DRG.tif", "band_intersection_error": "run-IntersectionErr.tif"}
    }


def test_micmac_gives_the_last_step_of_each_run(tmp_path):
    steps = "Z_Num7_DeZoom2 Z_Num8_DeZoom1 Z_Num9_DeZoom1 Z_Num10_DeZoom1"
    names = [f"a/{step}_STD-MALT" for step in steps.split()]
    names += ["a/Correl_STD-MALT_Num_8", "a/AutoMask_STD-MALT_Num_8", "a/Masq_STD-MALT_DeZoom1"]
    names += ["b/Z_Num6_DeZoom4_STD-MALT", "b/Z_Num7_DeZoom2_STD-MALT"]
    assert list(paired(tmp_path, " ".join(f"{name}.tif" for name in names))) == [
        "a/Z_Num10_DeZoom1_STD-MALT.tif",
        "b/Z_Num7_DeZoom2_STD-MALT.tif",
    ]


def test_a_word_that_is_part_of_a_dsms_own_name_pairs_nothing(tmp_path):
    names = "left_bank.tif right_bank.tif water_tower.tif leftover.tif site-D.tif site.tif"
    assert paired(tmp_path, names) == {name: {} for name in names.split()}


def test_init_judges_by_content_too(tmp_path):
    heights = stereo_like(town(100))
    grey = np.random.default_rng(0).integers(1, 900, heights.shape)
    files = {
        "a_dem": heights,
        "a_dem.original": np.where(heights > 33, np.nan, heights),
        "a_flags": (heights > 25).astype("i2") + 1,
        "a_dem_relief": (7 * heights).astype("u1"),
        "a_score": (grey / 900).astype("f4"),
        "a_view2": grey.astype("i2"),
        "b_dem": stereo_like(town(100), 1),
    }
    for name, values in files.items():
        write_tif(tmp_path / f"{name}.tif", values)
    write_tif(tmp_path / "a_dem_2m.tif", heights[::4, ::4], placed(2))
    assert list(make_first_table([str(tmp_path / "*.tif")], None).rows) == ["a_dem", "b_dem"]
