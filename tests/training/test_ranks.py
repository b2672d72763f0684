"""Training on several ranks and in half precision, against one rank in float32."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

from delemera.cluster.isolation import TaskProcesses
from delemera.cluster.tasks import Resources, Task
from delemera.core.records import load
from delemera.dataset.bands import Moments
from delemera.dataset.fitted import FittedVariant
from delemera.network.own import is_out_of_memory
from delemera.training.birth import evaluate
from delemera.training.ranks import Ranks, WholeBatchNorm
from delemera.training.stepper import safe_precision
from delemera.training.tasks import EVALUATE, Checkpoints
from delemera.training.trainer import Checkpointer
from tests.support.tasks import RESOURCES, task, weights_after

SGD = {"optimizer": "sgd", "learning_rate": 0.05, "schedule": "constant"}


@pytest.fixture(scope="module")
def two_ranks():
    with closing(
        TaskProcesses(
            Resources(ranks=2, uses_gpus=False), ["delemera.training.champion", "torch._dynamo"]
        )
    ) as processes:
        yield lambda name, order: processes.run(Task(name, order, 120))


@pytest.mark.parametrize("batch", [1, 2, 3])
def test_two_ranks_train_as_one_does_whatever_their_shares(small_project, two_ranks, batch):
    order = task(small_project, SGD | {"batch_size": batch}, epochs=1, steps_per_epoch=6)
    together = two_ranks("tests.support.tasks:weights_after", order)
    for name, alone in weights_after(order, RESOURCES).items():
        np.testing.assert_allclose(together[name], alone, atol=2e-3, err_msg=name)


def test_an_own_network_with_an_unused_parameter_trains_on_two_ranks(
    small_project, two_ranks, tmp_path
):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "def make(channels):\n"
        "    network = torch.nn.Conv2d(channels, 1, 1)\n"
        "    network.spare = torch.nn.Parameter(torch.ones(3))\n"
        "    return network\n"
    )
    small_project.fit({"name": "spare", "network": f"{tmp_path}/net.py:make"})
    assert two_ranks(EVALUATE, task(small_project, variant="spare", steps_per_epoch=3)).steps == 6


def test_the_preflight_names_the_one_rank_that_fails_and_does_not_hang(small_project, two_ranks):
    order = task(small_project, epochs=1, steps_per_epoch=12)
    assert two_ranks("delemera.search.preflight_tasks:try_worker", order).steps_per_second > 0
    failure = two_ranks("tests.support.tasks:try_worker_with_a_sick_rank", order)
    assert (failure.status, failure.error) == ("unfit", "OSError: rank 1 is sick")


def test_only_the_rank_that_writes_asks_for_a_save(small_project, tmp_path, monkeypatch):
    monkeypatch.setattr("delemera.training.trainer._SHORTEST_INTERVAL", 0)
    monkeypatch.setattr(Ranks, "total", lambda _, own: own)
    place = Checkpoints(str(tmp_path / "state"))
    savers = [Checkpointer(place, task(small_project), Ranks(rank, 2), 99) for rank in (0, 1)]
    assert [saver.is_due(10) for saver in savers] == [True, False]


def test_a_batch_in_parts_has_the_whole_batchs_statistics_and_about_its_gradient(small_project):
    order = task(small_project, SGD | {"batch_size": 4}, epochs=1, steps_per_epoch=1)
    frozen = replace(order, genome=order.genome | {"learning_rate": 0.0})
    start = weights_after(frozen, RESOURCES)
    whole = weights_after(order, RESOURCES)
    split = weights_after(order, Resources(batch_parts=4))
    for name in (name for name in whole if "running" in name):
        np.testing.assert_allclose(split[name], whole[name], atol=1e-4, err_msg=name)
    steps = [np.concatenate([(end[n] - start[n]).ravel() for n in end]) for end in (whole, split)]
    assert np.corrcoef(steps)[0, 1] > 0.9


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory",
        "GET was unable to find an engine to execute this computation",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_each_of_a_gpus_words_for_no_memory_is_known(message):
    assert is_out_of_memory(RuntimeError(message))
    assert not is_out_of_memory(RuntimeError("an illegal memory access was encountered"))


def test_a_batch_that_overflows_is_split_until_it_fits(small_project, two_ranks):
    order = task(small_project, {"batch_size": 3}, epochs=1, steps_per_epoch=2)
    assert two_ranks("tests.support.tasks:train_in_memory_for", (order, 1)).steps == 2
    assert (
        two_ranks("tests.support.tasks:train_in_memory_for", (order, 0)).status == "out_of_memory"
    )


def test_training_under_autocast_learns_as_in_float32(small_project, monkeypatch):
    small_project.fit({"name": "centred", "normalize": "centred"})
    order = task(small_project, variant="centred", epochs=1)
    exact = evaluate(order, RESOURCES).validation.skill
    monkeypatch.setattr(Ranks, "half_precision", torch.bfloat16)
    rounded = evaluate(order, RESOURCES).validation.skill
    assert rounded != exact
    assert rounded == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize(
    ("normalize", "highest", "half", "is_used"),
    [
        ("global", 60, torch.float16, True),
        ("global", 60, torch.bfloat16, False),
        ("global", 1500, torch.float16, False),
        ("none", 60, torch.float16, False),
        ("local", 1500, torch.bfloat16, True),
    ],
)
def test_half_precision_is_used_only_where_it_keeps_the_heights(
    small_project, normalize, highest, half, is_used
):
    fitted = load(FittedVariant, small_project.layout.normalization("global"))
    moments = {"dsm": Moments(highest / 2, highest / 2, (0, highest))}
    fitted = replace(fitted, normalize=normalize, moments=moments)
    assert safe_precision(half, fitted) == (half if is_used else None)


def test_under_cudas_autocast_the_whole_batchs_norm_keeps_no_float32_maps(monkeypatch):
    """CUDA's autocast widens the operands of `addcmul`. The CPU's is made to do so here."""
    addcmul = torch.addcmul

    def as_on_cuda(*operands):
        widens = torch.is_autocast_enabled("cpu")
        return addcmul(*(one.float() if widens else one for one in operands))

    monkeypatch.setattr(torch, "addcmul", as_on_cuda)
    norm = torch.nn.BatchNorm2d(8)
    maps = (torch.randn(2, 8, 16, 16) + 5).bfloat16().requires_grad_()
    expected = norm(maps.float())
    WholeBatchNorm(norm, is_shared=False, weight=1)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, id), torch.autocast("cpu"):
        output = norm(maps)
    assert {one.dtype for one in kept if one.shape == maps.shape} == {torch.bfloat16}
    torch.testing.assert_close(output, expected.bfloat16())


def test_convolutions_never_run_in_tensorfloat_32(small_project):
    seen = set()

    def note(*_):
        seen.add(torch.backends.cudnn.conv.fp32_precision)

    def watch(module, _, output):
        note()
        if output.requires_grad:
            output.register_hook(note)

    with torch.nn.modules.module.register_module_forward_hook(watch):
        evaluate(task(small_project, epochs=1, steps_per_epoch=2), RESOURCES)
    assert seen == {"ieee"}
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_beside_a_gpu_each_step_seeds_the_cpu_too(monkeypatch):
    on_gpu = []
    monkeypatch.setattr(torch.cuda, "manual_seed", on_gpu.append)
    draws = []
    for seed in (5, 6, 5):
        Ranks(device=torch.device("cuda")).seed(seed)
        draws.append(torch.rand(1).item())
    assert on_gpu == [5, 6, 5]
    assert draws[0] == draws[2] != draws[1]
