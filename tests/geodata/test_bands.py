import json

import numpy as np
import pytest
import rasterio

from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.geodata.raster.heights import open_heights
from delemera.geodata.raster.layers import write_surface
from delemera.inputs.scene_table import read_scene_table
from delemera.inputs.sources import Source
from delemera.project.check import check_project
from delemera.workflow.project import Project
from tests.support.files import placed, town, write_tif


def surface(folder, orthos=None, **bands):
    dsm = write_tif(folder / "dsm.tif", town(40))
    with open_heights(dsm, Source("dsm", str(dsm))) as raster:
        written = write_surface(raster, orthos or {}, raster.grid, folder / "surface.tif", bands)
    with rasterio.open(folder / "surface.tif") as made:
        return written, dict(zip(made.descriptions, made.read(), strict=True))


def table(folder, text):
    (folder / "scenes.csv").write_text(text)
    return read_scene_table(folder / "scenes.csv")


def test_each_band_is_a_channel_with_its_own_voids_and_scale(tmp_path):
    stack = np.random.default_rng(0).integers(1, 2000, (8, 40, 40), dtype="uint16")
    stack[2, :5] = 0
    with rasterio.open(write_tif(tmp_path / "ms.tif", stack, nodata=0), "r+") as raster:
        raster.scales = [1] * 7 + [0.5]
    cost = np.linspace(-1, 1, 1600, dtype="f4").reshape(40, 40)
    cost[0, 0] = -9999
    bare = write_tif(tmp_path / "cost.tif", cost, False, None)
    written, made = surface(tmp_path, cost=bare, ms=tmp_path / "ms.tif")
    assert written.bands == ["cost", *(f"ms.{n}" for n in range(1, 9))] == list(made)[1:]
    np.testing.assert_array_equal(made["cost"], np.where(cost == -9999, np.nan, cost))
    np.testing.assert_array_equal(made["ms.1"], stack[0])
    np.testing.assert_array_equal(made["ms.3"], np.where(stack[2], stack[2], np.nan))
    np.testing.assert_array_equal(made["ms.8"], stack[7] / 2)


def test_on_another_grid_floats_are_interpolated_and_classes_are_not(tmp_path):
    east = np.tile(np.arange(20) + 0.5, (20, 1))
    ramp = write_tif(tmp_path / "ramp.tif", east.astype("f4"), placed(1))
    cover = write_tif(tmp_path / "cover.tif", np.where(east < 10, 2, 9).astype("u1"), placed(1))
    _, made = surface(tmp_path, ramp=ramp, cover=cover)
    np.testing.assert_allclose(made["ramp"][7, 1:-1], np.arange(1, 39) / 2 + 0.25, atol=1e-3)
    assert set(made["cover"].ravel()) == {2, 9}


def test_no_band_is_lost_in_silence(tmp_path):
    stack = np.random.default_rng(0).integers(1, 255, (8, 40, 40), dtype="uint8")
    written, made = surface(tmp_path, {"left": write_tif(tmp_path / "8.tif", stack)})
    assert "8 bands are averaged" in written.warnings[0]
    assert "`band_NAME`" in written.warnings[0]
    np.testing.assert_allclose(made["left"], stack.mean(axis=0))
    written, _ = surface(tmp_path, rgbn=write_tif(tmp_path / "4.tif", stack[:4]))
    assert written.bands == ["rgbn.1", "rgbn.2", "rgbn.3", "rgbn.4"]
    stack[3] = 255
    rgba = write_tif(tmp_path / "rgba.tif", stack[:4])
    written, _ = surface(tmp_path, {"left": rgba}, rgb=rgba)
    assert (written.bands, written.warnings) == (["rgb.1", "rgb.2", "rgb.3"], [])


def test_a_band_elsewhere_names_its_column(tmp_path):
    far = write_tif(tmp_path / "far.tif", town(40), placed(east=900))
    with pytest.raises(DelemeraError, match=r"no valid pixel.*`band_cost`"):
        surface(tmp_path, cost=far)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("band_error,note", "uses the name `error` itself"),
        ("band_a.1,note", "must be a plain word"),
        ("band_../a,note", "must be a plain word"),
        ("band_a,Band A", "two columns named `band_a`"),
    ],
)
def test_names_that_are_refused(tmp_path, columns, message):
    with pytest.raises(DelemeraError, match=message):
        table(tmp_path, f"id,dsm,{columns}\na,a.tif,b.tif,c.tif\n")


def test_rows_with_and_without_truth_carry_their_bands_to_their_jobs(tmp_path):
    table(tmp_path, "id,dsm,truth,Band Cost\na,a.tif,l.laz,c.tif\nb,b.tif,,c.tif\n")
    cost = str(write_tif(tmp_path / "c.tif", town(40)))
    project = Project(Settings(scenes=str(tmp_path / "scenes.csv")))
    assert json.loads(project.reproject_order("a"))["row"]["bands"] == {"cost": cost}
    assert project.prediction_params("b")["bands"] == {"cost": cost}
    assert project.inputs("reproject", "a") == project.inputs("predict", "b") == [cost]


def test_check_lists_ignored_columns_and_refuses_unequal_bands(tmp_path, capsys):
    write_tif(tmp_path / "1.tif", town(40))
    write_tif(tmp_path / "2.tif", np.stack([town(40)] * 2))
    rows = "a,1.tif,1.tif,1.tif,x\nb,1.tif,1.tif,2.tif,\n"
    scenes = table(tmp_path, "id,dsm,truth,band_cost,confidence\n" + rows)
    config = Settings(results=str(tmp_path / "results"))
    with pytest.raises(DelemeraError, match=r"2.tif: has 2 bands, and .*1.tif .* has 1"):
        check_project(config, scenes, tmp_path / "check.txt")
    assert "Columns that are ignored: confidence." in capsys.readouterr().out
