"""layer.c, compiled for this very CPU when a process first needs it.

Nothing is kept on disk, so machines that share a home folder cannot get each other's build.
"""

import ctypes
import logging
import os
import shlex
import subprocess
import tempfile
from ctypes import c_double, c_long, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch

logger = logging.getLogger(__name__)
C_TYPES = {torch.float32: "float", torch.float64: "double"}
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


@cache
def _compile(compiler: str, dtype: torch.dtype) -> Kernels | None:
    source, causes = Path(__file__).with_name("layer.c"), []
    for cpu in _THIS_CPU:
        try:
            with tempfile.TemporaryDirectory(prefix="delemera-kernels-") as folder:
                library = Path(folder) / "layer.so"
                command = [*shlex.split(compiler), cpu, *_FLAGS, f"-Dreal={C_TYPES[dtype]}"]
                command += [str(source), "-o", str(library), "-lm"]
                subprocess.run(command, check=True, capture_output=True, text=True)
                return Kernels(library, dtype)
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            causes.append(getattr(error, "stderr", "").strip()[-300:] or str(error))
    logger.warning(
        "Training on this CPU will take about twice as long, because `%s` could not build %s (%s). "
        "Install gcc, or name a C compiler in the variable CC.",
        compiler, source, causes[0],
    )  # fmt: skip
    return None


def kernels_for(dtype: torch.dtype) -> Kernels | None:
    """None if there is no C compiler that works."""
    return _compile(os.environ.get("CC") or "cc", dtype) if dtype in C_TYPES else None
