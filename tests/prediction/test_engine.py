"""The engine, against numpy and GDAL: whatever the tiles, the workers and the interruptions."""

import os
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
import rasterio
import rasterio.shutil
from distributed import Client

import delemera
from delemera.geodata.align.resample import interpolate, shifted
from delemera.geodata.raster.mosaic import Piece
from delemera.stack import tiles
from tests.support.files import placed, read_tif, town, write_tif
from tests.support.stacks import fused, noise
from tests.support.tasks import wait_for

TRUTH = town(700)[:300]


@pytest.fixture(scope="module")
def dsms(tmp_path_factory):
    """Three tiles wide, if tiles are as small as they come."""
    folder = tmp_path_factory.mktemp("dsms")
    files = []
    for number in range(3):
        heights = TRUTH + noise(number, TRUTH.shape) + number
        heights[40 * number : 40 * number + 60, 240:270] = np.nan
        place = placed(east=0.7 * number, north=-1.1 * number)
        files.append(write_tif(folder / f"{number}.tif", heights, place, nodata=np.nan, tiled=True))
    return files


@pytest.fixture(scope="module")
def whole(dsms, tmp_path_factory):
    return fused(dsms, tmp_path_factory.mktemp("whole") / "fused.tif", cores=1)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "_LARGEST_SIDE", 256)


def assert_same(result, expected):
    for band in ("heights", "count", "bound", "spread"):
        np.testing.assert_array_equal(getattr(result, band), getattr(expected, band))


def test_the_median_its_count_and_its_spread_are_numpys(tmp_path):
    stack = np.stack([TRUTH + noise(seed, TRUTH.shape, 0.05) for seed in range(5)])
    stack[:2, 10:30] = stack[:4, 20:40] = stack[:, 38:44] = np.nan
    stack[0, 100:110, 100:110] += 30
    files = [write_tif(tmp_path / f"{n}.tif", one, nodata=np.nan) for n, one in enumerate(stack)]
    result = fused(files, tmp_path / "fused.tif")
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        median = np.nanmedian(stack, axis=0)
        nmad = 1.4826 * np.nanmedian(np.abs(stack - median), axis=0)
    count = np.isfinite(stack).sum(axis=0)
    np.testing.assert_allclose(result.heights, median, atol=0.005)
    np.testing.assert_array_equal(result.count, count)
    np.testing.assert_allclose(result.spread, np.where(count > 1, nmad, np.nan), atol=0.01)
    assert np.isnan(result.bound).all() and not result.warnings


def test_a_shift_interpolates_as_any_other_grid_would():
    heights = town(60)
    rows, columns = np.indices((56, 56), np.float32) + 2
    general = interpolate(heights, (0.5, 0.5), columns + 0.3, rows - 0.45)
    differences = np.abs(shifted(heights, (0.5, 0.5), 0.3, -0.45) - general)
    assert np.quantile(differences, 0.97) < 1e-3 and differences.max() < 0.5


def test_the_median_imports_no_torch(dsms, tmp_path):
    program = "import sys; from delemera.cli.main import main; main(); print(sorted(sys.modules))"
    words = ["fuse", "median", *dsms, "-o", tmp_path / "fused.tif"]
    printed = subprocess.check_output([sys.executable, "-c", program, *words], text=True)
    assert "'rasterio'" in printed
    assert not any(f"'{name}'" in printed for name in ("torch", "scipy.sparse", "distributed"))


@pytest.mark.parametrize("pixel", [0.05, 30])
def test_pixels_that_the_base_model_refuses_get_the_median(tmp_path, pixel):
    heights = [TRUTH[:99, :99] + noise(seed, (99, 99), 0.02) for seed in range(3)]
    files = [write_tif(tmp_path / f"{n}.tif", h, placed(pixel)) for n, h in enumerate(heights)]
    result = fused(files, tmp_path / "base.tif", "base")
    assert_same(result, fused(files, tmp_path / "median.tif"))
    assert f"does not suit pixels of {pixel:g} m" in result.warnings


def test_tiles_and_cores_change_no_height_and_overviews_are_means(
    dsms, whole, tmp_path, small_tiles
):
    assert_same(fused(dsms, tmp_path / "fused.tif", cores=2), whole)
    with rasterio.open(tmp_path / "fused.tif") as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
    with rasterio.open(tmp_path / "fused.tif", overview_level=0) as raster:
        overview = raster.read(1)[5:120, 5:250]
    means = whole.heights[10:240, 10:500].reshape(115, 2, 245, 2).mean(axis=(1, 3))
    np.testing.assert_allclose(overview, means, atol=1e-4)


def test_a_stopped_run_goes_on_from_its_tiles_unless_an_input_changed(
    dsms, whole, tmp_path, small_tiles, monkeypatch
):
    write = Piece.write
    written = []

    def until_stopped(piece, values):
        if len(written) == limit:
            raise KeyboardInterrupt
        written.append(piece.window)
        write(piece, values)

    monkeypatch.setattr(Piece, "write", until_stopped)
    for touches, rewritten in (False, 0), (True, 2):
        written.clear()
        limit = 2
        with pytest.raises(KeyboardInterrupt):
            fused(dsms, tmp_path / "fused.tif", cores=1)
        if touches:
            os.utime(dsms[0])
        limit = None
        assert_same(fused(dsms, tmp_path / "fused.tif", cores=1), whole)
        assert len(written) - len(set(written)) == rewritten and len(set(written)) == 6
        assert {file.stem for file in tmp_path.iterdir()} == {"fused"}


def test_a_dsm_that_proves_damaged_halfway_changes_nothing(tmp_path):
    truth = np.tile(town(256), (2, 16))
    options = {"tiled": True, "compress": "deflate"}
    files = [
        write_tif(tmp_path / f"{n}.tif", truth + noise(n, truth.shape), **options) for n in range(3)
    ]
    sound = fused(files[1:], tmp_path / "sound.tif")
    content = files[0].read_bytes()
    # The survey and the registration each sample some blocks, and miss others.
    for column in (3, 9, 14):
        with rasterio.open(files[0]) as raster:
            start = int(raster.get_tag_item(f"BLOCK_OFFSET_{column}_0", "TIFF", 1))
        files[0].write_bytes(content[:start] + bytes(999) + content[start + 999 :])
        result = fused(files, tmp_path / "fused.tif")
        assert_same(result, sound)
        assert "0 was skipped" in result.warnings and "damaged" in result.warnings


def test_ground_that_no_dsm_has_heights_on_gets_no_tile(tmp_path, small_tiles, monkeypatch):
    files = []
    for number in range(2):
        heights = np.full((2000, 2000), np.nan, np.float32)
        heights[1030:1230, 1300:1500] = (TRUTH + noise(number, TRUTH.shape))[:200, :200]
        place = placed(east=2 * number)
        files.append(
            write_tif(tmp_path / f"{number}.tif", heights, place, nodata=np.nan, tiled=True)
        )
    write = Piece.write
    written = []
    monkeypatch.setattr(Piece, "write", lambda *given: written.append(write(*given)))
    result = fused(files, tmp_path / "fused.tif")
    # Of 64.
    assert len(written) <= 4 and np.isfinite(result.heights).sum() == 200 * 200
    assert result.offsets["1"]["dx"] == pytest.approx(2, abs=0.03)


def test_untagged_zeros_that_the_survey_did_not_sample_are_still_voids(tmp_path):
    heights = np.tile(town(256), (6, 6))
    spots = [(row, row * 7 % 1536) for row in range(5, 1536, 300)]
    for spot in spots:
        holed = heights.copy()
        holed[spot] = 0
        result = fused([write_tif(tmp_path / "dsm.tif", holed)], tmp_path / "fused.tif")
        assert np.isnan(result.heights[spot]) and np.isnan(result.heights).sum() == 1


def test_named_files_are_kept_whatever_their_suffix(dsms, tmp_path):
    rasterio.shutil.copy(dsms[1], tmp_path / "b.bil", driver="EHdr")
    rasterio.shutil.copy(dsms[2], tmp_path / "c", driver="GTiff")
    (tmp_path / "notes.md").write_text("Flown in May.")
    result = fused([dsms[0], *sorted(tmp_path.iterdir())], tmp_path / "fused.tif")
    assert list(result.offsets) == ["0", "b", "c"]
    assert "notes was skipped" in result.warnings and result.warnings.count("skipped") == 1


@pytest.mark.parametrize("override", ["", "EPSG:3857"])
def test_another_planet_is_refused_as_such(tmp_path, override):
    mars = "+proj=eqc +lat_ts=18 +R=3396190 +units=m"
    write_tif(tmp_path / "a.tif", TRUTH - 2900, placed(), mars)
    (tmp_path / "t.csv").write_text(f"id,dsm,dsm_crs\na,a.tif,{override}\n")
    with pytest.raises(
        delemera.DelemeraError, match="3,396 km, and delemera supports only the Earth"
    ):
        fused(tmp_path / "t.csv", tmp_path / "fused.tif")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cores": 0}, "Make it 1 or more"),
        ({"cores": 2, "scheduler": "tcp://127.0.0.1:1"}, "Give either"),
        ({"scheduler": "absent.json"}, "absent.json: no such file. `scheduler` must be"),
        ({"device": "cuda"}, "CPU alone"),
    ],
)
def test_options_that_cannot_apply_are_refused(dsms, tmp_path, options, message):
    with pytest.raises(delemera.DelemeraError, match=message):
        fused(dsms, tmp_path / "fused.tif", **options)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def scheduler(tmp_path):
    """The file of a real `dask scheduler` with two workers, which run in another folder."""
    file = tmp_path / "scheduler.json"
    shared = [f"--scheduler-file={file}", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = ["worker", "--nthreads=1", "--no-nanny", "--host=127.0.0.1"]
    with ExitStack() as stack:
        for words in (["scheduler", "--host=127.0.0.1", "--port=0"], worker, worker):
            process = subprocess.Popen([sys.executable, "-m", "dask", *words, *shared], cwd="/")
            stack.enter_context(process)
            stack.callback(process.kill)
        with Client(scheduler_file=str(file), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            workers = list(client.run(os.getpid).values())
        yield str(file), workers


@pytest.mark.workflow
def test_a_cluster_gives_what_one_core_does_even_if_it_loses_a_worker(dsms, scheduler, tmp_path):
    address, workers = scheduler
    truth = np.tile(town(256), (1, 20))[:48]
    files = [f"{number}.tif" for number in range(2)]
    for number, file in enumerate(files):
        write_tif(tmp_path / file, truth + noise(number, truth.shape), placed(east=0.7 * number))
    command = [sys.executable, "-m", "delemera", "fuse", *files, "--scheduler", address]
    with subprocess.Popen([*command, "-o", "far.tif"], cwd=tmp_path, stderr=subprocess.PIPE) as run:
        wait_for(lambda: any(tmp_path.glob(".far.tif.tiles/*/fusion/*.tif")), 300)
        psutil.Process(workers[0]).kill()
        said = run.communicate()[1].decode()
    assert run.returncode == 0, said
    near = fused([tmp_path / file for file in files], tmp_path / "near.tif", "base", cores=1)
    np.testing.assert_array_equal(read_tif(tmp_path / "far.tif")[0], near.heights)

    assert_same(fused(dsms, tmp_path / "a.tif", scheduler=address), fused(dsms, tmp_path / "b.tif"))
    with pytest.raises(delemera.DelemeraError, match=r"absent\.tif: no such file"):
        delemera.predict("base", tmp_path / "absent.tif", tmp_path / "c.tif", scheduler=address)
    rated = delemera.rate("base", dsms[:1], tmp_path / "there", scheduler=address)
    assert rated == delemera.rate("base", dsms[:1], tmp_path / "here", cores=1)


def _median_of(layers, folder):
    files = [write_tif(folder / f"{n}.tif", h, nodata=np.nan) for n, h in enumerate(layers)]
    delemera.fuse("median", files, folder / "fused.tif")
    with rasterio.open(folder / "fused.tif") as raster:
        return raster.read()


def _three_of(ground):
    return ground + np.random.default_rng(0).normal(0, 0.2, (3, *ground.shape)).astype(np.float32)


def test_cloud_that_two_dsms_outvote_has_no_say_where_they_are_void(tmp_path):
    ground = town(192)
    cloudy, holed, clear = dsms = _three_of(ground)
    cloudy[20:70, 30:120] += 300
    holed[30:50, 40:60] = clear[30:40, 40:50] = np.nan
    misses = np.abs(_median_of(dsms, tmp_path)[0] - ground)
    assert np.isnan(misses[30:40, 40:50]).all() and np.isnan(misses).sum() == 100
    assert np.nanmax(misses) < 1.5


def test_of_two_dsms_the_higher_is_not_taken_for_cloud(tmp_path):
    dsms = _three_of(town(192))[:2]
    dsms[0, 20:60, 20:60] -= 70
    _, count, _, spread = _median_of(dsms, tmp_path)[:, 22:58, 22:58]
    assert (count == 2).all() and spread.min() > 30


def test_a_pinned_dsm_that_matches_no_other_is_named(tmp_path):
    for number, heights in enumerate(_three_of(town(192))):
        write_tif(tmp_path / f"{number}.tif", heights, placed(east=45 * (number == 0)))
    (tmp_path / "t.csv").write_text(
        "id,dsm,align_dx,align_dy\nrtk,0.tif,0,0\na,1.tif,,\nb,2.tif,,\n"
    )
    warnings = " ".join(delemera.fuse("median", tmp_path / "t.csv", tmp_path / "fused.tif"))
    assert "stood out for rtk" in warnings


def test_fusions_that_share_some_dsms_say_so(tmp_path):
    ground = town(128)
    files = [write_tif(tmp_path / f"{n}.tif", ground + noise(n, ground.shape)) for n in range(4)]
    delemera.fuse("median", files[:3], tmp_path / "early.tif")
    delemera.fuse("median", files[1:], tmp_path / "late.tif")
    both = [tmp_path / "early.tif", tmp_path / "late.tif"]
    assert "2 of their DSMs in common" in " ".join(
        delemera.fuse("median", both, tmp_path / "f.tif")
    )
