"""A file's fault skips its scene. A machine's fails the job, and neither is taken for the other."""

import errno
import os
import subprocess
import sys

import laspy
import numpy as np
import pytest
import rasterio.shutil

from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError, InputError
from delemera.core.layout import record_of
from delemera.geodata.raster.geotiff import open_raster, write_cog, write_raster
from delemera.geodata.raster.grid import Grid
from delemera.workflow.project import Project
from tests.support.files import UTM, lattice, placed, town, write_las, write_tif

# The file is one tile of 256 MB, and the process has room for 100 MB more.
SHORT_OF_MEMORY = """
import resource, sys
from pathlib import Path
from rasterio.windows import Window
from delemera.geodata.raster.rasters import opened, read_masked
with opened(Path(sys.argv[1]), "dsm") as dataset:
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 100 * 2**20,) * 2)
    read_masked(dataset, [1], Window(0, 0, 10, 10))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit is Linux's")
def test_a_failed_allocation_is_not_called_a_damaged_file(tmp_path):
    tiles = {"tiled": True, "blockxsize": 8192, "blockysize": 8192, "compress": "zstd"}
    path = tmp_path / "a.tif"
    with rasterio.open(
        path, "w", "GTiff", 16, 16, 1, UTM, placed(), "float32", sparse_ok=True, **tiles
    ):
        pass
    ended = subprocess.run([sys.executable, "-c", SHORT_OF_MEMORY, path], capture_output=True)
    last = ended.stderr.decode().splitlines()[-1]
    assert last.startswith("delemera.core.errors.DelemeraError")
    assert "the machine failed" in last


@pytest.mark.parametrize("code", [errno.ENOMEM, errno.EIO, errno.EMFILE])
@pytest.mark.parametrize("step", [(laspy, "open"), (laspy.LasReader, "read_points")])
def test_a_machines_failure_on_a_cloud_fails_the_job(stages, tmp_path, monkeypatch, step, code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    path = write_las(tmp_path / "a.laz", lattice()[0])
    with monkeypatch.context() as patched:
        patched.setattr(*step, fail)
        with pytest.raises(DelemeraError, match="the machine failed") as raised:
            stages.grid(path)
    assert not isinstance(raised.value, InputError)
    assert not record_of(stages.layout.truth("site")).exists()


def test_a_damaged_file_is_skipped_whatever_its_name(stages, tmp_path):
    path = write_tif(tmp_path / "out of memory.tif", town(60))
    path.write_bytes(path.read_bytes()[:9000])
    assert "damaged or truncated" in stages.grid(path)["reason"]


@pytest.mark.parametrize("as_cog", [False, True])
def test_a_truncated_raster_is_not_called_a_full_disk(tmp_path, as_cog):
    path, output = write_tif(tmp_path / "cut.tif", town(60)), tmp_path / "made.tif"
    path.write_bytes(path.read_bytes()[:9000])
    with open_raster(path) as cut:
        grid = Grid.of(cut)
        blocks = ((window, cut.read(1, window=window)) for window in grid.blocks())
        more = ({"a": "m"}, tmp_path) if as_cog else (["a"],)
        with pytest.raises(DelemeraError, match=r"damaged or truncated \(cut.tif"):
            (write_cog if as_cog else write_raster)(output, grid, blocks, *more)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("driver", "name", "sidecar"),
    [
        ("ENVI", "a.dat", "a.hdr"),
        ("ENVI", "a", "a.hdr"),
        ("EHdr", "a.bil", "a.prj"),
        ("SAGA", "a.sdat", "a.sgrd"),
        ("VRT", "a.vrt", "source.tif"),
        ("VRT", "a.vrt", "source.wld"),
        ("GTiff", "a.tiff", "a.TFW"),
    ],
)
def test_an_edited_sidecar_changes_the_scenes_stamps(tmp_path, driver, name, sidecar):
    source = write_tif(tmp_path / "source.tif", np.ones((4, 4), "f4"))
    rasterio.shutil.copy(source, tmp_path / name, driver=driver)
    (tmp_path / "scenes.csv").write_text(f"id,dsm,truth\na,{name},l.laz\n")

    def stamps():
        return Project(Settings(scenes=str(tmp_path / "scenes.csv"))).stamps("reproject", "a")

    before = stamps()
    (tmp_path / "notes.hdr").write_text("of another file")
    assert stamps() == before
    with (tmp_path / sidecar).open("a") as stream:
        stream.write("\n")
    assert stamps() != before
