"""Any stored raster has the same heights and voids as a scene, as a pair and in prediction."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.geodata.pairs.loose import read_loose_pair
from delemera.inputs.scene_table import Pair, Scene
from delemera.inputs.sources import Source
from delemera.prediction.open_dsm import open_dsm
from tests.support.files import UTM, read_tif, write_tif
from tests.support.stages import Stages
from tests.support.trials import FITTED

SIDE = 12
WHOLE = Window(0, 0, SIDE, SIDE)
ODD_VALUES = [0, -999, -9999, -32767, -32768, 255, 9600, 20_000, 32767, 65535, np.nan, -np.inf]


@dataclass(frozen=True)
class Stored:
    values: np.ndarray
    scale: float = 1
    offset: float = 0
    tag: float | None = None
    band_unit: str = ""
    z_unit: str | None = None
    nodata: float | None = None
    crs: str = UTM

    def write(self, path, is_placed=True):
        place = {"crs": self.crs} if is_placed else {"transform": False, "crs": None}
        write_tif(path, self.values, nodata=self.tag, **place)
        with rasterio.open(path, "r+") as raster:
            raster.scales = [self.scale]
            raster.offsets = [self.offset]
            raster.units = [self.band_unit]
        return Source("dsm", str(path), z_unit=self.z_unit, nodata=self.nodata)


def fits(value, dtype):
    if np.dtype(dtype).kind == "f":
        return True
    return np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


@st.composite
def stored_rasters(draw, dtypes):
    dtype = draw(st.sampled_from(dtypes))
    odd = [value for value in ODD_VALUES if fits(value, dtype)]
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    values = draw(st.sampled_from([1, 200])) + np.sort(rng.uniform(0, 40, SIDE**2))
    planted = draw(st.lists(st.sampled_from(odd), max_size=6))
    values[: len(planted)] = planted
    values[SIDE**2 - draw(st.sampled_from([0, 30, SIDE**2])) :] = 0
    return Stored(
        values.reshape(SIDE, SIDE).astype(dtype),
        scale=draw(st.sampled_from([1, 0.01, 0.25])),
        offset=draw(st.sampled_from([0, -50])),
        tag=draw(st.sampled_from([None, *filter(np.isfinite, odd)])),
        band_unit=draw(st.sampled_from(["", "cm", "foot"])),
        z_unit=draw(st.sampled_from([None, None, "m", "mm", "0.5"])),
        nodata=draw(st.sampled_from([None, np.nan, 0, 255])),
        crs=draw(st.sampled_from([UTM, "EPSG:32721+6360"])),
    )


def heights_or_void(read):
    """A raster with no height at all is refused. So is fill as a pair, and an image as a DSM."""
    try:
        return read()
    except InputError as error:
        assume("which is fill" not in str(error) and "is no DSM" not in str(error))
        assert "every pixel is void" in str(error)
        return np.full((SIDE, SIDE), np.nan)


def as_scene(source, folder):
    stages = Stages(folder)
    stages.grid(write_tif(folder / "truth.tif", np.full((SIDE, SIDE), 7, "f4")))
    record = stages.reproject(source.path, z_unit=source.z_unit, nodata=source.nodata)
    if record["status"] == "skipped":
        raise InputError(source.path, record["reason"], "")
    return read_tif(stages.layout.surface("a"))[0]


def as_pair(source, folder):
    np.save(folder / "error.npy", np.ones((SIDE, SIDE)))
    pair = Pair(Scene("a", "", source), Source("error_map", str(folder / "error.npy")))
    return read_loose_pair(pair, largest_side=SIDE).stack[0]


def in_prediction(source, folder):
    with open_dsm(Scene("a", "", source, pixel_size=1), FITTED, folder) as dsm:
        return dsm.reader.heights(WHOLE)


def read_by(reader, stored, is_placed=True):
    with tempfile.TemporaryDirectory() as name:
        source = stored.write(Path(name, "dsm.tif"), is_placed)
        return heights_or_void(lambda: reader(source, Path(name)))


@settings(max_examples=60)
@given(stored_rasters(["f4", "f8", "i2", "i4", "u1", "u2"]))
def test_a_georeferenced_raster_is_read_alike_everywhere(stored):
    scene = read_by(as_scene, stored)
    np.testing.assert_array_equal(read_by(as_pair, stored), scene)
    np.testing.assert_array_equal(read_by(in_prediction, stored), scene)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@given(stored_rasters(["f4", "f8", "i2", "i4", "u1", "u2"]))
def test_losing_its_georeferencing_changes_only_unsigned_values(stored):
    pair = read_by(as_pair, stored, is_placed=False)
    np.testing.assert_array_equal(read_by(in_prediction, stored, is_placed=False), pair)
    scene = read_by(as_scene, replace(stored, crs=UTM))
    if stored.values.dtype.kind == "u":
        pair = np.where(np.isfinite(scene), pair, np.nan)
    np.testing.assert_array_equal(pair, scene)


@pytest.mark.parametrize("reader", [as_scene, as_pair, in_prediction])
def test_ground_at_minus_999_centimetres_is_ground(reader):
    centimetres = np.arange(-1100, -1100 + SIDE**2, dtype="i2").reshape(SIDE, SIDE)
    centimetres[0, 0] = -32768
    expected = np.where(centimetres == -32768, np.nan, centimetres / 100)
    assert -9.99 in expected
    heights = read_by(reader, Stored(centimetres, scale=0.01, tag=-32768))
    np.testing.assert_allclose(heights, expected, rtol=1e-6)
