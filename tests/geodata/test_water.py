import json

import numpy as np
import pyogrio
import pytest
import shapely
from pyproj import Transformer

from tests.support.files import NORTH, UTM, WEST, placed, read_tif, stereo_like, town, write_tif

LAKE = shapely.box(WEST + 10, NORTH - 40, WEST + 30, NORTH - 15)
ISLAND = shapely.box(WEST + 15, NORTH - 25, WEST + 20, NORTH - 20)


def write_vectors(path, shapes, crs=UTM, **options):
    if crs not in (UTM, None):
        convert = Transformer.from_crs(UTM, crs, always_xy=True).transform
        shapes = shapely.transform(shapes, lambda xy: np.column_stack(convert(*xy.T)))
    kind = shapes[0].geom_type
    pyogrio.raw.write(path, shapely.to_wkb(shapes), [], [], geometry_type=kind, crs=crs, **options)
    return path


@pytest.fixture
def align(stages, tmp_path):
    stages.grid(write_tif(tmp_path / "truth.tif", town(160)))
    dsm = write_tif(tmp_path / "dsm.tif", stereo_like(town(160)), placed(east=2))
    return lambda water: stages.errors(dsm, water=water, max_shift=3)


@pytest.mark.parametrize(
    ("name", "crs"), [("w.geojson", "EPSG:4326"), ("w.shp", UTM), ("w.gpkg", "EPSG:3857")]
)
def test_polygons_lie_on_the_true_ground_with_their_islands(align, stages, tmp_path, name, crs):
    assert align(write_vectors(tmp_path / name, [LAKE - ISLAND], crs))["status"] == "ok"
    expected = np.zeros((160, 160), bool)
    expected[30:80, 20:60] = True
    expected[40:50, 30:40] = False
    np.testing.assert_array_equal(read_tif(stages.layout.aligned_water("a"))[0], expected)


def test_polygons_elsewhere_mean_no_water_here(align, stages, tmp_path):
    far = shapely.box(WEST + 9000, NORTH, WEST + 9100, NORTH + 100)
    assert align(write_vectors(tmp_path / "w.gpkg", [far]))["status"] == "ok"
    assert not read_tif(stages.layout.aligned_water("a"))[0].any()


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_vectors_that_cannot_be_a_mask_say_why(align, tmp_path):
    write_vectors(tmp_path / "two.gpkg", [LAKE], layer="lakes")
    write_vectors(tmp_path / "two.gpkg", [ISLAND], layer="roads")
    (tmp_path / "metres.geojson").write_text(json.dumps(LAKE.__geo_interface__))
    (tmp_path / "torn.geojson").write_text('{"type": ')
    causes = {
        write_vectors(tmp_path / "lines.shp", [LAKE.boundary]): "only points or lines",
        write_vectors(tmp_path / "bare.shp", [LAKE], None): "has no CRS",
        tmp_path / "two.gpkg": "2 vector layers (lakes, roads)",
        tmp_path / "metres.geojson": "far outside the range",
        tmp_path / "torn.geojson": "cannot be read as polygons",
        tmp_path / "absent.shp": "no such file",
    }
    for path, cause in causes.items():
        reason = align(path)["reason"]
        assert cause in reason and path.name in reason
