"""layer.c, compiled once for each kind of CPU and kept in the user's cache folder."""

import ctypes
import logging
import os
import platform
import shlex
import subprocess
import tempfile
from contextlib import suppress
from ctypes import c_double, c_long, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs
import torch

from delemera.core.provenance import digest

logger = logging.getLogger(__name__)
C_TYPES = {torch.float32: "float", torch.float64: "double"}
_SOURCE = Path(__file__).with_name("layer.c")
_CPU_FIELDS = ("model name", "flags", "cpu", "Features", "CPU part")
_FLAGS = ("-O2", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC")
# Compilers for POWER know only the second.
_THIS_CPU = ("-march=native", "-mcpu=native")


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Maps(ctypes.Structure):
    _fields_ = (*_fields(c_void_p, "values gradient statistics"), ("count", c_long))


class Layer(ctypes.Structure):
    _fields_ = (
        *_fields(Maps, "input output"),
        *_fields(c_long, "height width chips kernel spacing is_training uses_batch"),
        *_fields(c_void_p, "weight bias of_weight of_bias"),
        *_fields(c_void_p, "scale shift of_scale of_shift running_mean running_variance"),
        *_fields(c_double, "epsilon momentum"),
        *_fields(c_void_p, "kept places"),
    )


class Kernels:
    def __init__(self, library: Path, dtype: torch.dtype) -> None:
        self._library, self._dtype = ctypes.CDLL(str(library)), dtype
        self._library.scratch_size.restype = c_long

    def _run(self, function: Any, layer: Layer, padded: Maps) -> None:
        size = self._library.scratch_size(ctypes.byref(layer), c_long(padded.count))
        scratch = torch.zeros(size, dtype=self._dtype)
        function(ctypes.byref(layer), c_void_p(scratch.data_ptr()))

    def forward(self, layer: Layer) -> None:
        self._run(self._library.forward, layer, layer.input)

    def backward(self, layer: Layer) -> None:
        self._run(self._library.backward, layer, layer.output)


def _this_cpu() -> list[str]:
    """Machines may share a home folder, and must not get each other's build."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else [platform.node()]
    telling = {line for line in lines if line.partition(":")[0].strip() in _CPU_FIELDS}
    return [platform.machine(), *platform.libc_ver(), *sorted(telling or lines)]


def _build(compiler: str, dtype: torch.dtype, library: Path) -> None:
    """Processes may race here, so each builds under a name of its own."""
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        built, causes = Path(folder) / library.name, []
        for cpu in _THIS_CPU:
            command = [*shlex.split(compiler), cpu, *_FLAGS, f"-Dreal={C_TYPES[dtype]}"]
            command += [str(_SOURCE), "-o", str(built), "-lm"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode == 0:
                built.replace(library)
                return
            causes.append(done.stderr.strip()[-300:])
    raise OSError(causes[0])


def _load(compiler: str, dtype: torch.dtype, folder: Path) -> Kernels:
    sources = [path.read_text(encoding="utf-8") for path in sorted(_SOURCE.parent.glob("*.[ch]"))]
    library = folder / f"layer-{digest([sources, compiler, _FLAGS, str(dtype), _this_cpu()])}.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        _build(compiler, dtype, library)
    return Kernels(library, dtype)


@cache
def _compile(compiler: str, dtype: torch.dtype) -> Kernels | None:
    with suppress(OSError, ValueError):
        return _load(compiler, dtype, platformdirs.user_cache_path("delemera"))
    try:  # A compute node may have no home folder to write in.
        with tempfile.TemporaryDirectory(prefix="delemera-kernels-") as folder:
            return _load(compiler, dtype, Path(folder))
    except (OSError, ValueError) as error:
        logger.warning(
            "Training on this CPU will take about twice as long, because `%s` could not build %s "
            "(%s). Install gcc, or name a C compiler in the variable CC.",
            compiler,
            _SOURCE,
            error,
        )
        return None


def kernels_for(dtype: torch.dtype) -> Kernels | None:
    """None if there is no C compiler that works."""
    return _compile(os.environ.get("CC") or "cc", dtype) if dtype in C_TYPES else None
