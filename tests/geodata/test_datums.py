"""Vertical datums and height units, however a file spells them. GDAL is the oracle for GeoKeys."""

import shutil
import struct
import subprocess

import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine
from pyproj import CRS

from delemera.core.errors import InputError
from delemera.geodata.control import sparse_points
from delemera.geodata.crs.datums import datum_name, datums_differ
from delemera.geodata.lidar.las import LasFile
from delemera.inputs.sources import Source
from delemera.inputs.units import METRES, unit_named
from tests.support.files import (
    NORTH,
    UTM,
    WEST,
    geokeys,
    lattice,
    read_tif,
    town,
    write_las,
    write_tif,
)

NEW_YORK_FEET, UTM_METRES = 2263, 32721


def vertical(name, code=None):
    authority = f',AUTHORITY["EPSG","{code}"]' if code else ""
    return CRS(
        f'VERT_CS["height",VERT_DATUM["{name}",2005{authority}],UNIT["metre",1],AXIS["Up",UP]]'
    ).to_wkt()


def las_reference(folder, keys):
    path = write_las(folder / "a.las", lattice(4)[0], None, "1.2", [geokeys(keys)])
    return LasFile(path, Source("truth", str(path))).reference


def crs_by_gdal(folder, keys):
    """A GeoTIFF that GDAL wrote, with these keys in place of its own, read by its command line."""
    path = write_tif(folder / "a.tif", np.zeros((1, 1), "u1"))
    content, directory = bytearray(path.read_bytes()), geokeys(keys).record_data
    entry = content.index(struct.pack("<HH", 34735, 3))
    content[entry + 4 : entry + 12] = struct.pack("<II", len(directory) // 2, len(content))
    path.write_bytes(content + directory)
    command = ["gdalsrsinfo", "--config", "GTIFF_REPORT_COMPD_CS", "YES", "-o", "wkt2", path]
    return CRS(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


@pytest.mark.skipif(not shutil.which("gdalsrsinfo"), reason="GDAL, the oracle, is not installed")
@pytest.mark.parametrize(
    ("projection", "keys"),
    [
        (NEW_YORK_FEET, {4096: 5102}),
        (NEW_YORK_FEET, {4096: 5103}),
        (NEW_YORK_FEET, {4096: 5030}),
        (NEW_YORK_FEET, {4096: 32767, 4098: 5103}),
        (NEW_YORK_FEET, {4096: 32767, 4098: 5103, 4099: 9003}),
        (UTM_METRES, {4096: 4979}),
        (UTM_METRES, {4096: 5030}),
        (UTM_METRES, {4096: 5171}),
        (UTM_METRES, {4096: 6360}),
    ],
)
def test_vertical_geokeys_are_read_as_gdal_reads_them(tmp_path, projection, keys):
    keys = {1024: 1, 3072: projection} | keys
    ours, theirs = las_reference(tmp_path, keys), crs_by_gdal(tmp_path, keys)
    assert ours.z_scale == pytest.approx(theirs.axis_info[2].unit_conversion_factor, rel=1e-9)
    datum = theirs.sub_crs_list[1].datum.name if theirs.is_compound else "ellipsoid"
    assert datum_name(ours.vertical) == ("the ellipsoid" if "ellipsoid" in datum else datum)


@pytest.mark.parametrize(
    ("keys", "unit", "datum"),
    [
        ({4096: 5703, 4099: 9003}, "us-ft", "North American Vertical Datum 1988"),
        ({4096: 7415}, "m", "Normaal Amsterdams Peil"),
        ({4096: 32767, 4098: 6326}, "m", "the ellipsoid"),
        ({4096: 12345}, "m", None),
    ],
)
def test_geokeys_that_bend_the_standard(tmp_path, keys, unit, datum):
    reference = las_reference(tmp_path, {1024: 1, 3072: UTM_METRES} | keys)
    assert reference.z_unit == unit
    assert (reference.vertical and datum_name(reference.vertical)) == datum


def test_a_unit_that_only_the_datum_suggests_is_warned_of(stages, tmp_path):
    keys = geokeys({1024: 1, 3072: UTM_METRES, 4096: 5102})
    record = stages.grid(write_las(tmp_path / "a.las", lattice()[0], None, "1.2", [keys]))
    assert "us-ft was assumed" in record["warnings"][0]
    assert "`truth_z_unit`" in record["warnings"][0]


@pytest.mark.parametrize(
    ("spelling", "code"),
    [
        ("NAVD88", 5103),
        ("anything", 5103),
        ("NAVD88", None),
        ("NAVD 88", None),
        ("North_American_Vertical_Datum_1988", None),
        ("North American Vertical Datum of 1988", None),
        ("NAVD88 - Geoid12B", None),
    ],
)
def test_one_datum_in_any_spelling(spelling, code):
    assert not datums_differ(vertical(spelling, code), CRS(5703).to_wkt())
    assert not datums_differ(vertical(spelling, code), CRS(6360).to_wkt())
    assert datums_differ(vertical(spelling, code), CRS(5702).to_wkt())


def test_a_datum_of_ones_own_is_no_registered_one():
    assert datum_name(vertical("Harbour")) == "Harbour"
    assert datums_differ(vertical("Harbour"), vertical("Quay"))


@pytest.mark.parametrize(
    ("text", "unit"),
    [("Foot_International", "ft"), ("Foot_US", "us-ft"), ("ftUS", "us-ft"), ("Meter", "m")],
)
def test_esris_names_of_units(text, unit):
    assert unit_named(text) == unit in METRES


def geoid(folder):
    world = np.full((19, 37), 16, "f4")
    return str(write_tif(folder / "geoid.tif", world, Affine(10, 0, -185, 0, -10, 95), "EPSG:4326"))


def test_a_datum_ensemble_is_converted_with_the_geoid(stages, tmp_path):
    heights, in_denmark = town(40), Affine(0.5, 0, 550_000, 0, -0.5, 6_200_000)
    stages.grid(write_tif(tmp_path / "t.tif", heights, in_denmark, "EPSG:7416"))
    dsm = write_tif(tmp_path / "a.tif", heights + 16, in_denmark, "EPSG:32632")
    record = stages.reproject(dsm, crs="EPSG:32632+4979", reproject={"geoid": geoid(tmp_path)})
    assert record["warnings"] == []
    np.testing.assert_allclose(read_tif(stages.layout.reprojected("a"))[0], heights + 16, atol=1e-4)


def test_a_geoid_that_cannot_be_applied_is_warned_of(stages, tmp_path):
    stages.grid(write_tif(tmp_path / "t.tif", town(40), crs=f"{UTM}+5773"))
    dsm = write_tif(tmp_path / "a.tif", town(40))
    (warning,) = stages.reproject(dsm, reproject={"geoid": geoid(tmp_path)})["warnings"]
    assert "`reproject.geoid` was not applied" in warning
    assert "`dsm_crs`" in warning


def test_files_of_check_points_on_two_datums_are_not_mixed(tmp_path):
    def write(name, crs):
        points = shapely.to_wkb(shapely.points([[WEST, NORTH, 20], [WEST + 90, NORTH, 21]]))
        pyogrio.raw.write(tmp_path / name, points, [], [], geometry_type="Point Z", crs=crs)

    source = Source("truth", str(tmp_path / "*.gpkg"))
    write("a.gpkg", f"{UTM}+5773")
    write("b.gpkg", f"{UTM}+5773")
    assert len(sparse_points(source)) == 4
    write("c.gpkg", f"{UTM}+3855")
    with pytest.raises(InputError, match=r"c\.gpkg: has heights above EGM2008 geoid, and a\.gpkg"):
        sparse_points(source)
