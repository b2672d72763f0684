import resource
import shutil
import subprocess

import numpy as np
import pytest
import rasterio
from affine import Affine
from pyproj import CRS, Transformer

from delemera.geodata.raster.geotiff import write_raster
from delemera.geodata.raster.grid import Grid
from tests.support.files import NORTH, UTM, WEST, placed, read_tif, town, write_tif

HEIGHTS = town(60).round(2)
HOLE = np.zeros(HEIGHTS.shape, bool)
HOLE[10:20, 30:45] = True
EXPECTED = np.where(HOLE, np.nan, HEIGHTS)


@pytest.fixture
def site(stages, tmp_path):
    stages.grid(write_tif(tmp_path / "truth.tif", HEIGHTS))
    return stages


def assert_reads_as(site, path, expected=EXPECTED, **options):
    record = site.reproject(path, **options)
    assert record["status"] == "ok", record["reason"]
    heights, transform = read_tif(site.layout.surface("a"))
    np.testing.assert_allclose(heights, expected, atol=1e-3)
    assert transform.almost_equals(placed(), 1e-6)
    np.testing.assert_array_equal(read_tif(site.layout.reprojected("a"))[0], HEIGHTS)
    return record


def vrt(path, source, width=60, height=60):
    path.write_text(
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}"><SRS>{UTM}</SRS>'
        f"<GeoTransform>{WEST},0.5,0,{NORTH},0,-0.5</GeoTransform>"
        '<VRTRasterBand dataType="Float32" band="1"><SimpleSource>'
        f"<SourceFilename>{source}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
    )
    return path


@pytest.mark.parametrize("void", [np.nan, -999, -9999, -32768, -1e6, 3.4e38, -3.4e38, np.inf])
@pytest.mark.parametrize(("unit", "metres"), [(None, 1), ("ft", 0.3048)])
def test_untagged_voids_are_masked_and_reported(site, tmp_path, void, unit, metres):
    path = write_tif(tmp_path / "a.tif", np.where(HOLE, void, HEIGHTS / metres).astype("f4"))
    record = assert_reads_as(site, path, z_unit=unit)
    assert "masked 150 untagged" in record["warnings"][0]


def test_real_heights_of_zero_and_below_stay(site, tmp_path):
    heights = np.where(HOLE, 0, HEIGHTS - 21).astype("f4")
    heights[0, :5] = -25
    assert not assert_reads_as(site, write_tif(tmp_path / "a.tif", heights), heights)["warnings"]


def test_untagged_zeros_far_below_the_ground_name_the_override(site, tmp_path):
    heights = np.where(HOLE, 0, HEIGHTS + 190).astype("f4")
    path = write_tif(tmp_path / "a.tif", heights)
    (warning,) = assert_reads_as(site, path, EXPECTED + 190)["warnings"]
    assert "150 untagged zeros" in warning
    assert "`dsm_nodata`" in warning
    assert not assert_reads_as(site, path, EXPECTED + 190, nodata=0)["warnings"]
    assert_reads_as(site, path, heights, nodata=np.nan)


def test_scaled_integers(site, tmp_path):
    raw = np.where(HOLE, -32768, ((HEIGHTS - 25) * 100).round()).astype("i2")
    path = write_tif(tmp_path / "a.tif", raw, nodata=-32768)
    with rasterio.open(path, "r+") as raster:
        raster.scales, raster.offsets = [0.01], [25]
    assert_reads_as(site, path)


def test_a_mask_band(site, tmp_path):
    with rasterio.open(path := write_tif(tmp_path / "a.tif", HEIGHTS), "r+") as raster:
        raster.write_mask(~HOLE)
    assert_reads_as(site, path)


def test_an_alpha_band(site, tmp_path):
    bands = np.stack([HEIGHTS, 255 * ~HOLE]).astype("f4")
    assert_reads_as(site, write_tif(tmp_path / "a.tif", bands, alpha="YES"))


@pytest.mark.parametrize(
    ("values", "transform"),
    [
        (EXPECTED[::-1], Affine(0.5, 0, WEST, 0, 0.5, NORTH - 30)),
        (EXPECTED.T, Affine(0, 0.5, WEST, -0.5, 0, NORTH)),
        (np.rot90(EXPECTED), Affine(0, -0.5, WEST + 30, -0.5, 0, NORTH)),
    ],
    ids=["south-up", "transposed", "rotated"],
)
def test_turned_rasters(site, tmp_path, values, transform):
    assert_reads_as(site, write_tif(tmp_path / "a.tif", values, transform))


def test_a_raster_at_an_odd_angle_keeps_each_height_in_its_place(site, tmp_path):
    cos, sin = 0.5 * np.cos(0.5), 0.5 * np.sin(0.5)
    row, column = np.mgrid[:60, :60] + 0.5
    easting = (cos * column + sin * row).astype("f4")
    site.reproject(write_tif(tmp_path / "a.tif", easting, Affine(cos, sin, WEST, sin, -cos, NORTH)))
    heights, transform = read_tif(site.layout.surface("a"))
    expected = transform.c - WEST + (np.arange(heights.shape[1]) + 0.5) * transform.a
    assert np.nanmax(np.abs(heights - expected)) < 0.36
    assert np.isfinite(heights).sum() == pytest.approx(3600, rel=0.02)


def test_vrt_bigtiff_and_pixel_is_point(site, tmp_path):
    path = write_tif(tmp_path / "a.tif", EXPECTED, bigtiff="YES")
    assert_reads_as(site, path)
    assert_reads_as(site, vrt(tmp_path / "a.vrt", path))
    with rasterio.open(path, "r+") as raster:
        raster.update_tags(AREA_OR_POINT="Point")
        raster.transform = placed()
    assert_reads_as(site, path)


@pytest.mark.parametrize("crs", [UTM, CRS(UTM).to_wkt("WKT1_ESRI"), "+proj=utm +zone=21 +south"])
def test_no_crs_names_the_override_and_any_spelling_works(site, tmp_path, crs):
    path = write_tif(tmp_path / "a.tif", EXPECTED, crs=None)
    assert "Set `dsm_crs`" in site.reproject(path)["reason"]
    assert "is not a usable CRS" in site.reproject(path, crs="EPSG:0")["reason"]
    assert_reads_as(site, path, crs=crs)


def test_feet_by_band_unit_and_by_compound_crs(site, tmp_path):
    with rasterio.open(path := write_tif(tmp_path / "a.tif", EXPECTED / 0.3048), "r+") as raster:
        raster.units = ["feet"]
    assert_reads_as(site, path)
    assert_reads_as(site, write_tif(tmp_path / "b.tif", EXPECTED / 0.3048, crs=f"{UTM}+8228"))


def test_a_northing_first_crs(stages, tmp_path):
    easting, northing = 1_750_000, 5_430_000
    lidar = write_tif(
        tmp_path / "t.tif", HEIGHTS, Affine(1, 0, easting, 0, -1, northing), "EPSG:2193"
    )
    x, y = Transformer.from_crs(2193, 32760, always_xy=True).transform(
        easting + 30.5, northing - 20.5
    )
    dsm = write_tif(
        tmp_path / "a.tif", HEIGHTS[:1, :1], Affine(1, 0, x - 0.5, 0, -1, y + 0.5), "EPSG:32760"
    )
    stages.grid(lidar)
    stages.reproject(dsm)
    assert read_tif(stages.layout.reprojected("a"))[0] == HEIGHTS[20, 30]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda p: p, "no such file"),
        (lambda p: p.write_text("no raster") and p, "cannot be opened as a raster"),
        (lambda p: write_tif(p, HEIGHTS * np.nan), "every pixel is void"),
        (lambda p: write_tif(p, HEIGHTS, False), "has no geotransform"),
        (lambda p: write_tif(p, HEIGHTS, crs="EPSG:4326"), "far outside the range"),
        (lambda p: write_tif(p, HEIGHTS, placed(east=5000)), "and the truth longitude -58.59"),
        (lambda p: p.write_bytes(write_tif(p, HEIGHTS).read_bytes()[:9000]) and p, "truncated"),
        (lambda p: vrt(p, "x.tif", 400_000, 400_000), "past the limit"),
    ],
)
def test_a_bad_dsm_skips_its_scene_with_the_cause(site, tmp_path, make, cause):
    record = site.errors(make(tmp_path / "a.tif"))
    assert record["status"] == "skipped"
    assert cause in record["reason"]
    assert "a.tif" in record["reason"]
    assert np.isnan(read_tif(site.layout.errors("a"))[0]).all()


def test_orthos_may_be_rgb_16_bit_or_on_another_grid(site, tmp_path):
    ramp = np.tile(np.arange(60), (60, 1))
    rgb = write_tif(tmp_path / "l.tif", np.stack([ramp, ramp + 3, ramp + 6]).astype("u1"))
    fine = np.tile(np.arange(120) * 50 + 2000, (120, 1)).astype("u2")
    orthos = {"left": rgb, "right": write_tif(tmp_path / "r.tif", fine, placed(0.25))}
    site.reproject(write_tif(tmp_path / "a.tif", HEIGHTS), orthos=orthos)
    with rasterio.open(site.layout.surface("a")) as surface:
        assert surface.descriptions == ("dsm", "left", "right")
        np.testing.assert_allclose(surface.read(2), ramp + 3)
        np.testing.assert_allclose(surface.read(3)[:, 1:-1], ramp[:, 1:-1] * 100 + 2025, atol=0.1)


def test_dfc2019_truth_is_placed_from_its_sidecar(stages, tmp_path):
    write_tif(tmp_path / "t" / "JAX_004_DSM.tif", HEIGHTS, False, None)
    write_tif(tmp_path / "t" / "JAX_004_CLS.tif", np.where(HOLE, 9, 2).astype("u1"), False, None)
    (tmp_path / "t" / "JAX_004_DSM.txt").write_text(f"{WEST}\n{NORTH - 30}\n60\n0.5\n")
    assert "`truth_crs`" in stages.grid(tmp_path / "t")["reason"]
    heights, transform = stages.gridded(tmp_path / "t", crs=UTM)
    np.testing.assert_array_equal(heights, HEIGHTS)
    assert transform == placed()
    np.testing.assert_array_equal(read_tif(stages.layout.water("site"))[0], HOLE)


def test_raster_tiles_become_one_mosaic(stages, tmp_path):
    write_tif(tmp_path / "t" / "east.tif", HEIGHTS[:, 25:], placed(east=12.5))
    write_tif(tmp_path / "t" / "west.TIF", HEIGHTS[:, :25])
    heights, transform = stages.gridded(tmp_path / "t")
    np.testing.assert_array_equal(heights, HEIGHTS)
    assert transform == placed()


@pytest.mark.skipif(not shutil.which("gdalwarp"), reason="gdalwarp, the oracle, is not installed")
@pytest.mark.parametrize("crs", [None, "EPSG:4326"])
def test_reprojection_equals_exact_gdalwarp(stages, tmp_path, crs):
    noise = np.random.default_rng(0).uniform(10, 90, (400, 2600)).astype("f4")
    noise[100:150, 500:900] = np.nan
    corner = Affine(20, 0, 800_000, 0, -20, 6_400_000)
    truth = write_tif(tmp_path / "t.tif", noise, corner, "EPSG:2154", nodata=np.nan)
    x, y = Transformer.from_crs(2154, 32631).transform(800_500, 6_399_500)
    dsm = write_tif(tmp_path / "a.tif", noise[:200], Affine(17, 0, x, 0, -17, y), "EPSG:32631")
    stages.grid(truth)
    assert stages.reproject(dsm, reproject={"crs": crs})["pixel_size"] == pytest.approx(
        (17, 17), 1e-2
    )
    with rasterio.open(stages.layout.reprojected("a")) as ours:
        assert ours.crs.to_string() == (crs or "EPSG:32631")
        grid = ["-t_srs", ours.crs, "-te", *ours.bounds, "-ts", ours.width, ours.height]
        command = [
            "gdalwarp",
            "-q",
            "-r",
            "near",
            "-et",
            "0",
            *grid,
            truth,
            tmp_path / "oracle.tif",
        ]
        subprocess.run(list(map(str, command)), check=True)
        assert np.isfinite(ours.read(1)).mean() > 0.5
        np.testing.assert_array_equal(ours.read(1), read_tif(tmp_path / "oracle.tif")[0])


@pytest.mark.parametrize("room", [100, 5000, 200_000])
def test_a_full_disk_leaves_the_old_file_and_no_half_one(tmp_path, room):
    noise = np.random.default_rng(0).random((256, 256))
    grid, path = Grid(CRS(UTM), placed(), 256, 256), tmp_path / "a.tif"
    path.write_text("old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(OSError, match="Cannot write"):
            write_raster(path, grid, [(next(grid.blocks()), noise)], ["a"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_tile_of_zeros_is_void_and_a_terrain_model_is_not_taken_for_a_tile(stages, tmp_path):
    write_tif(tmp_path / "t" / "dsm.tif", HEIGHTS + 190)
    write_tif(tmp_path / "t" / "edge.tif", HEIGHTS * 0, placed(east=30))
    assert np.isnan(stages.gridded(tmp_path / "t")[0][:, 60:]).all()
    write_tif(tmp_path / "t" / "dem.tif", HEIGHTS.clip(max=17) + 190)
    assert "dsm.tif: covers the same ground as dem.tif" in stages.grid(tmp_path / "t")["reason"]


def test_the_dsms_crs_reaches_its_orthos_and_its_water_mask(site, tmp_path):
    dsm, left = (
        write_tif(tmp_path / name, HEIGHTS, crs="EPSG:32720") for name in ("a.tif", "l.tif")
    )
    water = write_tif(tmp_path / "w.tif", HOLE.astype("u1"), crs=None)
    options = {"orthos": {"left": left}, "water": water, "reproject": {"crs": "EPSG:4326"}}
    assert site.errors(dsm, crs=UTM, **options)["status"] != "skipped"
    assert 135 <= read_tif(site.layout.aligned_water("a"))[0].sum() <= 165
