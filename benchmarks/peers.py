"""Peers are installed on first use, each in a folder of its own, and never beside the product."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from delemera.core.files import atomic
from delemera.core.records import digest

FOLDER = Path(__file__).resolve().parents[1] / ".peers"
XDEM = "xdem==0.2.3"


class PeerError(Exception):
    pass


def from_pypi(arguments: str) -> Path:
    """A folder for PYTHONPATH. `arguments` are for `pip install`."""
    folder = FOLDER / digest([arguments, platform.python_version()])[:12]
    if not folder.exists():
        with atomic(folder) as partial:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(partial)]
            if subprocess.run([*pip, *arguments.split()]).returncode:
                raise PeerError(f"pip could not install {arguments}")
    return folder


def pdal_and_gdal() -> dict[str, str]:
    """An environment in which conda-forge's `pdal` and `gdalwarp` come first."""
    folder = FOLDER / "pdal"
    if not (folder / "bin/pdal").exists():
        conda = shutil.which("micromamba") or shutil.which("conda")
        if not conda:
            raise PeerError("PDAL and GDAL come from conda-forge: install micromamba or conda")
        create = [conda, "create", "-y", "-q", "-p", str(folder), "-c", "conda-forge"]
        subprocess.run([*create, "pdal", "gdal"], check=True, stdout=sys.stderr)
    return os.environ | {
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PROJ_DATA": str(folder / "share/proj"),
        "GDAL_DATA": str(folder / "share/gdal"),
    }
