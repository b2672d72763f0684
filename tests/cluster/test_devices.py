"""GPUs that cannot be used. torch's answers are stood in for, since the tests have no GPU."""

import resource
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import torch

import delemera
from delemera.cluster import connect, hardware, isolation
from delemera.cluster.dask_workers import WorkerHealth
from delemera.cluster.devices import check_device, true_float32
from delemera.cluster.tasks import Resources, UnusableGpus
from delemera.config.loading import resolve_settings
from delemera.core.errors import DelemeraError
from delemera.core.layout import Layout
from delemera.core.warnings import collecting_warnings
from delemera.locations import BASE_MODEL
from delemera.prediction.stages import predict_scene
from delemera.training.tasks import PRELOAD
from tests.support.files import read_tif, stereo_like, town, write_tif


@pytest.fixture
def pretend(monkeypatch):
    for name in ("SLURM_JOB_ID", "LSB_JOBID", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)

    def set_up(cuda=None, gpus=0, **environment):
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80"])
        for name, value in environment.items():
            monkeypatch.setenv(name, value)

    return set_up


def raising(message):
    def fail(*_, **__):
        raise RuntimeError(message)

    return fail


@pytest.mark.parametrize(
    ("environment", "is_held"),
    [
        ({"SLURM_JOB_ID": "1", "CUDA_VISIBLE_DEVICES": "0"}, True),
        ({"SLURM_JOB_ID": "1", "ROCR_VISIBLE_DEVICES": "3"}, True),
        ({"LSB_JOBID": "1", "CUDA_VISIBLE_DEVICES": "0,1"}, True),
        ({"SLURM_JOB_ID": "1", "CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": "0"}, False),
        ({"SLURM_JOB_ID": "1", "CUDA_VISIBLE_DEVICES": "NoDevFiles"}, False),
        ({"SLURM_JOB_ID": "1"}, False),
        ({"CUDA_VISIBLE_DEVICES": "0"}, False),
    ],
)
def test_a_torch_for_cpus_is_refused_only_where_a_job_holds_gpus(pretend, environment, is_held):
    pretend(**environment)
    found = check_device(None, Resources())
    assert "built for CPUs alone" in found.error if is_held else found == "cpu"


def test_an_old_driver_is_named(pretend, monkeypatch):
    pretend(cuda="13.0", SLURM_JOB_ID="1", CUDA_VISIBLE_DEVICES="0")
    monkeypatch.setattr(torch.cuda, "init", raising("The NVIDIA driver is too old"))
    assert (
        "CUDA 13.0, cannot use them: The NVIDIA driver is" in check_device(None, Resources()).error
    )


def test_a_gpu_without_kernels_is_named(pretend, monkeypatch):
    pretend(cuda="13.0", gpus=1)
    monkeypatch.setattr(torch, "ones", raising("CUDA error: no kernel image is available"))
    error = check_device(None, Resources()).error
    assert "Tesla V100: CUDA error: no kernel image" in error and "sm_75 sm_80" in error


def test_more_ranks_than_gpus_are_refused(pretend):
    pretend(cuda="13.0", gpus=2)
    assert "`search.ranks` is 3" in check_device(None, Resources(ranks=3)).error


def test_one_bad_gpu_is_left_out_and_half_of_them_end_the_job():
    health, fault = WorkerHealth(expected=4), UnusableGpus("error", "it fell off the bus")
    health.note_unusable("a", "n1/1", fault, present=1)
    assert (health.fit(["a"]), health.fit(["a", "b"])) == ([], ["b"])
    with pytest.raises(DelemeraError, match="n1/2: it fell off the bus"):
        health.note_unusable("b", "n1/2", fault, present=2)


def test_beside_a_gpu_nothing_that_is_preloaded_imports_dynamo(monkeypatch):
    monkeypatch.setattr(isolation, "has_gpu_driver", lambda: True)
    modules = ", ".join(isolation.safe_to_preload(PRELOAD))
    program = (
        f"import sys, {modules}; print('torch' in sys.modules, 'torch._dynamo' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True False\n"


def test_too_low_a_hard_limit_on_files_is_refused(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, 1024))
    with pytest.raises(DelemeraError, match="552 workers need"):
        hardware.allow_connections(552)


@pytest.mark.parametrize(
    ("config", "is_shareable", "expected"),
    [
        ({}, True, (8, 1, False)),
        ({"cluster": {"gpus_per_node": 1}}, True, (4, 2, True)),
        ({"training": {"crop": 64}}, True, (4, 2, True)),
        ({"training": {"crop": 64}}, False, (1, 8, True)),
        ({"training": {"crop": 256}}, True, (1, 8, True)),
        ({"training": {"crop": 256}, "cluster": {"gpus_per_node": 0}}, True, (8, 1, False)),
    ],
)
def test_where_a_machine_with_a_gpu_and_8_cores_trains(monkeypatch, config, is_shareable, expected):
    monkeypatch.setattr(connect, "count_gpus", lambda: 1)
    monkeypatch.setattr(connect, "gpus_are_shareable", lambda: is_shareable)
    workers, plan = connect.local_workers(resolve_settings({"scenes": "unused"} | config), 8)
    assert (workers, plan.threads, plan.uses_gpus) == expected


def test_a_callers_precision_setting_is_borne_and_kept():
    convolutions = torch.backends.cudnn.conv
    usual = convolutions.fp32_precision
    convolutions.fp32_precision = "ieee"
    try:
        with true_float32():
            assert convolutions.fp32_precision == "ieee"
    finally:
        convolutions.fp32_precision = usual
    with true_float32():
        assert convolutions.fp32_precision == "ieee"
    assert convolutions.fp32_precision == usual == "tf32"


def test_two_threads_keep_true_float32_until_the_last_has_left():
    convolutions = torch.backends.cudnn.conv
    with ExitStack() as second:
        with true_float32():
            second.enter_context(true_float32())
        assert convolutions.fp32_precision == "ieee"
    assert convolutions.fp32_precision == "tf32"


@pytest.fixture(params=["driver is too old", "no kernel image"])
def unusable_gpu(request, pretend, monkeypatch):
    """torch counts one GPU in both cases. With an old driver, it does not call it available."""
    pretend(cuda="13.0", gpus=1)
    if "driver" in request.param:
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "init", raising(f"The NVIDIA {request.param}"))
    else:
        ones = torch.ones
        fail = raising(f"CUDA error: {request.param} is available")
        monkeypatch.setattr(
            torch, "ones", lambda *a, **k: (fail if "cuda" in str(k) else ones)(*a, **k)
        )
    return request.param


def test_prediction_leaves_an_unusable_gpu_for_the_cpu(unusable_gpu, tmp_path):
    dsm = write_tif(tmp_path / "a.tif", stereo_like(town(64)))
    with collecting_warnings() as warnings:
        delemera.predict("base", dsm, tmp_path / "map.tif")
    assert np.isfinite(read_tif(tmp_path / "map.tif")[0]).all()
    assert "predicting on the CPU" in warnings[0] and unusable_gpu in warnings[0]
    with pytest.raises(DelemeraError, match=f"cuda:0 cannot be used.*{unusable_gpu}"):
        delemera.predict("base", dsm, tmp_path / "map.tif", device="cuda")


def test_a_workflows_prediction_leaves_an_unusable_gpu_for_the_cpu(unusable_gpu, tmp_path):
    layout = Layout(tmp_path / "results")
    shutil.copytree(BASE_MODEL, layout.search("surface") / "model")
    dsm = {"role": "dsm", "path": str(write_tif(tmp_path / "a.tif", stereo_like(town(64))))}
    order = {"dsm": dsm, "orthos": {}, "water": None, "bands": {}}
    layout.stack().write_text('{"format": 1, "members": []}')
    assert predict_scene(layout, "surface", "a", order, strict=True).status == "ok"
