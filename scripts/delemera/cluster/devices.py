"""The device that training or prediction would use, or why it cannot. No driver imports this."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from delemera.cluster.hardware import gpus_of_job
from delemera.cluster.tasks import Resources, UnusableGpus
from delemera.core.errors import DelemeraError
from delemera.core.warnings import warn

_GUIDE = "docs/clusters.md says how to get one"


def _is_built_for_cpus() -> bool:
    return torch.version.cuda is None and torch.version.hip is None


def _why_torch_finds_none() -> str:
    if _is_built_for_cpus():
        return f"torch {torch.__version__} is built for CPUs alone"
    cause = "it finds none"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = str(error).splitlines()[0].rstrip(".")
    build = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
    return f"torch {torch.__version__}, built for {build}, cannot use them: {cause}"


def _unusable_in_job(held: str) -> UnusableGpus:
    cause = f"the job holds GPUs ({held}), but {_why_torch_finds_none()}"
    if _is_built_for_cpus():
        remedy = f"Install a build for these GPUs: {_GUIDE}."
        return UnusableGpus("error", f"{cause}. {remedy}", is_everywhere=True)
    return UnusableGpus(
        "error",
        f"{cause}. Load the driver's modules in `cluster.setup`, or install a build that the "
        f"driver supports: {_GUIDE}.",
    )


def _try_gpu(index: int) -> str | UnusableGpus:
    """torch calls a GPU available even if it has no kernels for it."""
    name = f"GPU {index}"
    try:
        name = torch.cuda.get_device_name(index)
        values = torch.ones(1, 1, 4, 4, device=f"cuda:{index}")
        torch.nn.functional.conv2d(values, values).sum().item()
    except RuntimeError as error:
        cause = str(error).splitlines()[0].rstrip(".")
        return UnusableGpus(
            "error",
            f"torch {torch.__version__} cannot compute on {name}: {cause}. It has kernels for "
            f"{' '.join(torch.cuda.get_arch_list())}. If this GPU is not among them, install a "
            f"build for it: {_GUIDE}. Otherwise the GPU is full or faulty.",
        )
    return name


def check_device(_: None, resources: Resources) -> str | UnusableGpus:
    """Try this worker's device, and name it, as `cpu` or `6 x Tesla V100-SXM2-16GB`."""
    if not torch.cuda.is_available():
        held = gpus_of_job()
        return _unusable_in_job(held) if held else "cpu"
    if resources.ranks > (count := torch.cuda.device_count()):
        return UnusableGpus(
            "error",
            f"`search.ranks` is {resources.ranks}, and the worker sees {count} GPU(s). Each rank "
            "needs its own. Lower `search.ranks`, or set `cluster.worker_per: node`.",
            is_everywhere=True,
        )
    name = _try_gpu((resources.first_gpu + resources.rank) % count)
    return f"{resources.ranks} x {name}" if resources.ranks > 1 and isinstance(name, str) else name


def _why_unusable(index: int) -> str | None:
    """For a GPU that torch counts. It counts those that its build cannot use too."""
    if not torch.cuda.is_available():
        return (
            f"this machine has GPUs, but {_why_torch_finds_none()}. Install a build that the "
            f"driver supports: {_GUIDE}."
        )
    tried = _try_gpu(index)
    return None if isinstance(tried, str) else tried.error


def gpu_or_cpu(index: int = 0) -> torch.device:
    """Give that GPU if it computes, or else the CPU. A GPU that fails draws a warning."""
    if index >= torch.cuda.device_count():
        return torch.device("cpu")
    why = _why_unusable(index)
    if why:
        warn(f"predicting on the CPU, because {why}")
    return torch.device("cpu") if why else torch.device("cuda", index)


def named_device(name: str) -> torch.device:
    """Give the device named `cpu`, `cuda` or `cuda:N`. Raise unless it computes."""
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    name = "cuda:0" if name == "cuda" else name
    if name not in present:
        raise DelemeraError(f"There is no device {name!r} here. Use {' or '.join(present)}.")
    device = torch.device(name)
    why = _why_unusable(device.index) if device.type == "cuda" else None
    if why:
        raise DelemeraError(f"The device {name} cannot be used: {why} Or use the device cpu.")
    return device


# The setting is the process's. Each thread that needs it adds what it found, and the last to
# leave puts back what the first found.
_found_settings: list[object] = []
_setting_lock = threading.Lock()


@contextmanager
def true_float32() -> Iterator[None]:
    """Keep a GPU's float32 convolutions from TensorFloat-32, which rounds as float16 does."""
    cudnn = torch.backends.cudnn
    # From torch 2.9 on, the old switch raises once a caller has used the new one.
    owner = getattr(cudnn, "conv", cudnn)
    has_new_switch = owner is not cudnn
    name = "fp32_precision" if has_new_switch else "allow_tf32"
    with _setting_lock:
        _found_settings.append(getattr(owner, name))
        setattr(owner, name, "ieee" if has_new_switch else False)
    try:
        yield
    finally:
        with _setting_lock:
            setattr(owner, name, _found_settings.pop())
