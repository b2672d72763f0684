import struct

import numpy as np
import pytest
from pyproj import Transformer

from delemera.core import limits
from tests.support.files import NORTH, UTM, WEST, geokeys, lattice, placed, read_tif, write_las

POINTS, PLANE = lattice()
US_FOOT = 1200 / 3937


def with_points(*extra):
    return np.vstack([POINTS, *([WEST + x, NORTH - y, z] for x, y, z in extra)])


def assert_is_plane(gridded):
    heights, transform = gridded
    np.testing.assert_allclose(heights, PLANE, atol=2e-3)
    assert transform.almost_equals(placed(), 1e-6)


def patch(path, offset, data):
    content = bytearray(path.read_bytes())
    content[offset : offset + len(data)] = data
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("name", ["a.las", "a.laz", "A.LAZ"])
@pytest.mark.parametrize("version", ["1.1", "1.2", "1.3", "1.4"])
def test_every_version_and_suffix_gives_the_same_grid(stages, tmp_path, name, version):
    assert_is_plane(stages.gridded(write_las(tmp_path / name, POINTS, version=version)))


@pytest.mark.parametrize("truth", ["it's [é]", "it's [é]/*.laz"])
def test_four_tiles_grid_as_one_file_and_as_a_plain_maximum(stages, tmp_path, truth):
    rng = np.random.default_rng(0)
    points = np.round(rng.uniform(0, [150, 90, 9], (300_000, 3)) + np.array([WEST, NORTH, 20]), 3)
    whole = stages.gridded(write_las(tmp_path / "one.laz", points), grid={"fill_pinholes": False})
    for index, tile in enumerate(np.array_split(points[np.argsort(points[:, 0])], 4)):
        write_las(tmp_path / "it's [é]" / f"{index}.laz", tile)
    (tmp_path / "it's [é]" / "readme.txt").write_text("not a tile")
    heights, transform = stages.gridded(tmp_path / truth, grid={"fill_pinholes": False})
    np.testing.assert_array_equal(heights, whole[0])
    assert transform == whole[1]

    millimetres, cell = np.round(points[:, :2] * 1000).astype(int), round(transform.a * 1000)
    column, row = (millimetres // cell).T
    expected = np.full(heights.shape, np.nan)
    np.fmax.at(expected, (row.max() - row, column - column.min()), points[:, 2])
    np.testing.assert_allclose(heights, expected, atol=1e-4)


def test_blocks_meet_without_a_seam(stages, tmp_path):
    row, column = np.mgrid[:12, :2100]
    z = 20 + (row * 7 + column * 13) % 10
    points = np.column_stack([WEST + column.ravel() / 2, NORTH - row.ravel() / 2, z.ravel()])
    np.testing.assert_array_equal(stages.gridded(write_las(tmp_path / "a.las", points))[0], z)


def test_a_lattice_finer_than_float32_leaves_no_empty_row(stages, tmp_path):
    row, column = np.mgrid[:100, :100].reshape(2, -1)
    points = np.column_stack([354_000 + 0.3 * column, 6_182_702.1 + 0.3 * row, 20 + 0 * row])
    path = write_las(tmp_path / "a.las", points)
    heights, transform = stages.gridded(path, grid={"fill_pinholes": False})
    assert transform.a == 0.3
    assert heights.shape == (100, 100)
    assert np.isfinite(heights).all()


@pytest.mark.parametrize("bounds", [(0, 0, 0, 0), (WEST + 5, WEST + 4, NORTH - 4, NORTH - 5)])
def test_header_bounds_are_not_trusted(stages, tmp_path, bounds):
    path = patch(write_las(tmp_path / "a.las", POINTS), 179, struct.pack("<4d", *bounds))
    assert_is_plane(stages.gridded(path))


def test_a_stray_point_is_dropped_and_counted(stages, tmp_path):
    path = write_las(tmp_path / "a.las", with_points((1e6, 0, 20)))
    assert_is_plane(stages.gridded(path))
    assert stages.grid(path)["dropped_points"] == {"stray": 1}


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_a_truncated_file_gives_both_counts(stages, tmp_path, name):
    path = write_las(tmp_path / name, POINTS)
    content = path.read_bytes()
    path.write_bytes(content[: -600 * 30] if name == "a.las" else content[:-200])
    reason = stages.grid(path)["reason"]
    assert str(path) in reason
    assert f"promises 1600 points, and {1000 if name == 'a.las' else 0} could be read" in reason


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("classification", 7, "noise"),
        ("classification", 18, "noise"),
        ("withheld", 1, "withheld"),
        ("classification", 1, "isolated"),
    ],
)
def test_points_300_m_up_are_dropped_and_counted(stages, tmp_path, field, value, reason):
    points = with_points((3, 3, 320), (3.1, 3, 321), (15, 9, 335))
    values = np.append(np.zeros(len(POINTS), "u1"), [value] * 3).astype("u1")
    path = write_las(tmp_path / "a.las", points, **{field: values})
    assert_is_plane(stages.gridded(path))
    assert stages.grid(path)["dropped_points"] == {reason: 3}


def test_a_mast_and_a_towers_roof_stay(stages, tmp_path):
    points = with_points(*((15.2, 15.2, z) for z in range(30, 200, 15)))
    is_roof = (points[:, 0] < WEST + 5.3) & (points[:, 1] > NORTH - 5.3)
    points[is_roof, 2] = 250
    heights, _ = stages.gridded(write_las(tmp_path / "a.las", points))
    assert heights[30, 30] == 195
    assert (heights == 250).sum() == is_roof.sum()


def test_the_highest_return_wins_and_a_pole_is_one_cell(stages, tmp_path):
    points = with_points((2.2, 2.2, 25), (2.2, 2.2, 40), (9.2, 9.2, 33))
    heights, _ = stages.gridded(write_las(tmp_path / "a.las", points))
    expected = PLANE.copy()
    expected[4, 4], expected[18, 18] = 40, 33
    np.testing.assert_allclose(heights, expected, atol=1e-3)


def test_class_9_becomes_the_water_mask(stages, tmp_path):
    classes = np.where(POINTS[:, 0] < WEST + 5, 9, 2).astype("u1")
    stages.gridded(write_las(tmp_path / "a.las", POINTS, classification=classes))
    water, _ = read_tif(stages.layout.water("site"))
    np.testing.assert_array_equal(water, classes.reshape(40, 40) == 9)


def test_cells_follow_a_sparse_cloud_and_a_lake_stays_a_hole(stages, tmp_path):
    points = np.random.default_rng(0).uniform(0, [400, 400, 1], (30_000, 3))
    points = points[np.hypot(*(points[:, :2] - 200).T) > 40] + [WEST, NORTH, 20]
    heights, transform = stages.gridded(write_las(tmp_path / "a.las", points))
    assert 3 <= transform.a <= 5
    assert np.isnan(heights).sum() * transform.a**2 == pytest.approx(np.pi * 40**2, rel=0.3)


@pytest.mark.parametrize(
    ("options", "source"),
    [
        ({"crs": f"{UTM}+6360"}, "vertical CRS"),
        ({"vlrs": [geokeys({1024: 1, 3072: 32721, 4099: 9003})]}, "GeoKey 4099"),
        ({"vlrs": [geokeys({1024: 1, 3072: 32721, 4096: 6360})]}, "vertical CRS"),
    ],
)
def test_heights_in_feet_become_metres(stages, tmp_path, options, source):
    options = {"crs": None, "version": "1.2" if "vlrs" in options else "1.4", **options}
    path = write_las(tmp_path / "a.las", POINTS / [1, 1, US_FOOT], **options)
    assert_is_plane(stages.gridded(path))
    record = stages.grid(path)
    assert record["z_unit"] == "us-ft"
    assert record["z_unit_source"] == source


def test_a_crs_in_feet_implies_feet_unless_overridden(stages, tmp_path):
    points = (POINTS - [WEST, NORTH, 0] + [300_000, 60_000, 0]) / US_FOOT
    path = write_las(tmp_path / "a.las", points, crs="EPSG:2263")
    heights, transform = stages.gridded(path)
    np.testing.assert_allclose(heights, PLANE, atol=1e-3)
    assert transform.a == pytest.approx(0.5 / US_FOOT)
    assert "truth_z_unit" in stages.grid(path)["warnings"][0]
    np.testing.assert_allclose(stages.gridded(path, z_unit="Metres")[0], PLANE / US_FOOT, atol=1e-3)


def test_a_cloud_in_degrees_is_gridded_in_metres(stages, tmp_path):
    lon, lat = Transformer.from_crs(UTM, 4326, always_xy=True).transform(*POINTS[:, :2].T)
    path = write_las(tmp_path / "a.las", np.column_stack([lon, lat, POINTS[:, 2]]), crs="EPSG:4326")
    assert_is_plane(stages.gridded(path, grid={"cell_size": 0.5}))


@pytest.mark.parametrize("crs", [UTM, "epsg:32721", "+proj=utm +zone=21 +south +datum=WGS84"])
def test_no_crs_names_the_override_and_the_override_works(stages, tmp_path, crs):
    path = write_las(tmp_path / "a.las", POINTS, crs=None)
    assert f"{path}: has no CRS. Set `truth_crs`" in stages.grid(path)["reason"]
    assert_is_plane(stages.gridded(path, crs=crs))


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:28992"])
def test_coordinates_outside_their_crs_are_refused(stages, tmp_path, crs):
    reason = stages.grid(write_las(tmp_path / "a.las", POINTS), crs=crs)["reason"]
    assert "far outside the range" in reason


def test_tiles_on_two_vertical_datums_are_refused(stages, tmp_path):
    for code in (5773, 3855):
        write_las(tmp_path / "tiles" / f"{code}.las", POINTS, crs=f"{UTM}+{code}")
    assert "one datum" in stages.grid(tmp_path / "tiles")["reason"]


@pytest.mark.parametrize("content", [b"", b"LASF", b"not a cloud" * 100])
def test_a_file_that_is_no_cloud_is_named(stages, tmp_path, content):
    (tmp_path / "a.laz").write_bytes(content)
    assert "a.laz: cannot be opened as LAS" in stages.grid(tmp_path / "a.laz")["reason"]


def test_too_many_points_are_refused_from_the_header(stages, tmp_path):
    path = write_las(tmp_path / "a.laz", POINTS)
    patch(path, 247, struct.pack("<Q", limits.POINTS_PER_SITE + 1))
    assert "past the limit" in stages.grid(path)["reason"]


@pytest.mark.parametrize(
    ("header", "line", "encoding"),
    [
        ("", "{} {} {}\n", "utf-8"),
        ("", "  {}   {}   {}  7\n\n", "utf-8"),
        ("X\tY\tZ\r\n", "{}\t{}\t{}\r\n", "utf-16"),
        ("# survey of 2016\nx,y,z\n", "{},{},{}\n", "utf-8-sig"),
        ("", "{}, {}, {}\n", "utf-8"),
        ("Levé;;\nEasting;Northing;Height\n", "{};{};{}\n", "cp1252"),
        ("id,northing,easting,elevation (m)\n", "7,{1},{0},{2}\n", "utf-8"),
    ],
)
def test_xyz_text_gives_the_same_grid_as_las(stages, tmp_path, header, line, encoding):
    text = header + "".join(line.format(*point) for point in with_points((30, 30, -9999)))
    text = text.replace(".", ",") if ";" in line else text
    (tmp_path / "a.xyz").write_bytes(text.encode(encoding))
    assert_is_plane(stages.gridded(tmp_path / "a.xyz", crs=UTM))


def test_text_with_a_typographic_minus_and_spaced_thousands(stages, tmp_path):
    lines = "".join(f"{x:,};{y:,};{z - 30:.2f}\n" for x, y, z in POINTS)
    text = lines.replace(",", "\xa0").replace(".", ",").replace("-", "\N{MINUS SIGN}")
    (tmp_path / "a.xyz").write_text(text, encoding="utf-8")
    np.testing.assert_allclose(
        stages.gridded(tmp_path / "a.xyz", crs=UTM)[0], PLANE - 30, atol=1e-3
    )


@pytest.mark.parametrize("bad", ["354001.0 oops 3", "354001.0 6182", "#REF! 6182790 3"])
def test_a_bad_line_of_text_is_named(stages, tmp_path, bad):
    (tmp_path / "a.xyz").write_text("".join(f"{x} {y} {z}\n" for x, y, z in POINTS) + bad)
    assert "line 1601 is not a point" in stages.grid(tmp_path / "a.xyz", crs=UTM)["reason"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,z\nabout 354000,6182700,20\n354001,6182700,20\n", "line 2 is not a point"),
        ('x,y,z\n"354,000.25","6,182,700.25",20.5\n', "no thousands separator"),
        ("354000,25,6182700,25,20,5\n", "decimal commas"),
    ],
)
def test_doubtful_text_is_not_guessed_at(stages, tmp_path, text, message):
    (tmp_path / "a.xyz").write_text(text)
    assert message in stages.grid(tmp_path / "a.xyz", crs=UTM)["reason"]
