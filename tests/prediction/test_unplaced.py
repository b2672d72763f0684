"""Predicting a chip that has no georeferencing."""

import numpy as np
import pytest

import delemera
from delemera.geodata.raster.geotiff import open_raster
from tests.support.files import town, write_tif

DSM = town(64)[:40]
COST = np.random.default_rng(0).uniform(1, 5, DSM.shape).astype("f4")


@pytest.fixture
def chip(tmp_path):
    np.save(tmp_path / "cost.npy", COST)
    np.save(tmp_path / "dsm.npy", DSM)
    write_tif(tmp_path / "dsm.tif", DSM, transform=False, crs=None)
    return {"bands": {"cost": tmp_path / "cost.npy"}, "trust_code": True}


@pytest.mark.parametrize("name", ["dsm.npy", "dsm.tif"])
def test_the_map_has_the_chips_pixels_and_no_place(echo, chip, tmp_path, name):
    with pytest.raises(delemera.DelemeraError, match=r"has no geotransform.*dsm_pixel_size"):
        delemera.predict(echo, tmp_path / name, tmp_path / "out.tif", **chip)
    delemera.predict(echo, tmp_path / name, tmp_path / "out.tif", dsm_pixel_size=0.5, **chip)
    with open_raster(tmp_path / "out.tif") as made:
        assert (made.crs, made.transform.is_identity) == (None, True)
        np.testing.assert_allclose(made.read(1), COST / 2, rtol=1e-3)


def test_rate_takes_a_table_of_pairs(echo, chip, tmp_path):
    (table := tmp_path / "pairs.csv").write_text(
        "id,dsm,error_map,band_cost,dsm_pixel_size\na,dsm.npy,error.npy,cost.npy,0.5\n"
    )
    delemera.rate(echo, table, tmp_path / "out", trust_code=True)
    with open_raster(tmp_path / "out/a.tif") as made:
        np.testing.assert_allclose(made.read(1), COST / 2, rtol=1e-3)
