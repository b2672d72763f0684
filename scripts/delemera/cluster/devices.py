"""The device that a training process would use, or why it cannot. No driver imports this."""

import torch

from delemera.cluster.hardware import gpus_of_job
from delemera.cluster.tasks import Resources, UnusableGpus

_GUIDE = "docs/clusters.md says how to get one"


def _why_none_is_available(held: str) -> UnusableGpus:
    start = f"the job holds GPUs ({held}), but torch {torch.__version__}"
    if torch.version.cuda is None and torch.version.hip is None:
        return UnusableGpus(
            "error",
            f"{start} is built for CPUs alone. Install a build for these GPUs: {_GUIDE}.",
            is_everywhere=True,
        )
    cause = "it finds none"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
    build = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
    return UnusableGpus(
        "error",
        f"{start}, built for {build}, cannot use them: {cause.rstrip('.')}. Load the driver's "
        f"modules in `cluster.setup`, or install a build that the driver supports: {_GUIDE}.",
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
    """The name of what this worker trains on, such as `cpu` or `6 x Tesla V100-SXM2-16GB`."""
    if not torch.cuda.is_available():
        held = gpus_of_job()
        return _why_none_is_available(held) if held else "cpu"
    if resources.ranks > (count := torch.cuda.device_count()):
        return UnusableGpus(
            "error",
            f"`search.ranks` is {resources.ranks}, and the worker sees {count} GPU(s). Each rank "
            "needs its own. Lower `search.ranks`, or set `cluster.worker_per: node`.",
            is_everywhere=True,
        )
    name = _try_gpu((resources.first_gpu + resources.rank) % count)
    return f"{resources.ranks} x {name}" if resources.ranks > 1 and isinstance(name, str) else name
