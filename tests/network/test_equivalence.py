"""Both of the Tiramisu's paths against the plain FC-DenseNet, on a GPU too where there is one."""

import copy
import platform
import random

import pytest
import torch
from torch import distributed, nn

from delemera.config.genes import gene_ranges
from delemera.network.tiramisu import compiled
from delemera.network.tiramisu.compiled import LeanTiramisu, fastest, kernels_for
from delemera.network.tiramisu.genome import TiramisuSpace, stock_genome
from delemera.network.tiramisu.layers import Tiramisu
from tests.support.plain_densenet import SMALL, PlainDenseNet, peak_bytes

GENOMES = {
    "small": SMALL,
    "several blocks": {
        "encoder": [[2, 1], [1, 2]], "bottleneck": [1, 2], "decoder": [[2, 3], [2, 1]], "growth": 4,
        "first_filters": 7, "first_kernel": 5, "dropout": 0.3,
    },
    "wide kernel": {
        "encoder": [[1], [1], [1]], "bottleneck": [1], "decoder": [[2], [1], [1]], "growth": 3,
        "first_filters": 5, "kernel": 5, "dropout": 0.1,
    },
}  # fmt: skip
every_path = pytest.mark.parametrize("path", ["lean", "cpu", *["cuda"] * torch.cuda.is_available()])


def device_of(path):
    return "cpu" if path == "lean" else path


def networks(genes, path, dtype=torch.float64, layout=torch.channels_last, peer=PlainDenseNet):
    torch.manual_seed(0)
    plain, ours = (kind(stock_genome() | genes, 3) for kind in (peer, Tiramisu))
    with torch.no_grad():
        for norm in plain.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.weight.normal_(0.5, 1)[0] = 0
                norm.bias.normal_(0, 0.5)
    ours.load_state_dict(plain.state_dict())
    for network in plain, ours:
        network.to(device_of(path), dtype, memory_format=layout)
    if path != "lean":
        return plain, ours
    assert kernels_for(dtype), "these tests need a C compiler"
    return plain, LeanTiramisu(ours, kernels_for(dtype))


def chips(path, dtype=torch.float64, layout=torch.channels_last, shape=(3, 3, 16, 24)):
    values = 2 + torch.randn(shape, generator=torch.Generator().manual_seed(1))
    values[0, :, :8] = 0  # A void, in which pooling meets ties.
    return values.to(device_of(path), dtype, memory_format=layout)


def step(network, inputs):
    """Everything that one forward and backward pass gives or changes."""
    torch.manual_seed(2)
    network.zero_grad()
    output = network(inputs)
    (output - inputs[:, :1]).square().mean().backward()
    found = {name: value.grad for name, value in network.named_parameters()}
    found |= copy.deepcopy(dict(network.named_buffers()))
    bare = {name.removeprefix("module.").removeprefix("network."): v for name, v in found.items()}
    return {"output": output.detach(), **bare}


def train_and_evaluate(network, inputs):
    seen = []
    for _ in range(2):
        seen.append(step(network, inputs))
        for parameter in network.parameters():
            parameter.detach().sub_(parameter.grad, alpha=0.01)
    with torch.no_grad():
        return [*seen, network.eval()(inputs)]


def assert_same_numbers(pair, inputs):
    results = [train_and_evaluate(network, inputs) for network in pair]
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-9)


def distance(found, exact):
    """The relative error of the output, of all the gradients, and of the running statistics."""
    errors = []
    for kinds in (("output",), ("weight", "bias"), ("running_mean", "running_var")):
        names = [name for name in exact if name.endswith(kinds)]
        ours, truth = (
            torch.cat([one[n].double().flatten() for n in names]) for one in (found, exact)
        )
        errors.append((ours - truth).norm() / truth.norm())
    return torch.stack(errors)


def assert_rounds_as_the_plain_network_does(path, shape):
    genes = GENOMES["several blocks"] | {"dropout": 0.0}
    exact = step(networks(genes, device_of(path))[0], chips(path, shape=shape))
    plain, ours = (
        distance(step(network, chips(path, torch.float32, shape=shape)), exact)
        for network in networks(genes, path, torch.float32)
    )
    assert (ours <= 3 * plain + 1e-6).all(), (ours, plain)


@every_path
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
@pytest.mark.parametrize("genome", GENOMES)
def test_training_and_then_evaluating_give_the_plain_numbers(genome, layout, path):
    assert_same_numbers(networks(GENOMES[genome], path, layout=layout), chips(path, layout=layout))


@every_path
def test_training_with_frozen_statistics_gives_the_plain_numbers(path):
    pair = networks(GENOMES["several blocks"], path)
    for network in pair:
        step(network, 3 * chips(path))
        for norm in network.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.eval()
    assert_same_numbers(pair, chips(path))


@every_path
def test_the_stock_network_gives_the_plain_numbers(path):
    assert_same_numbers(networks({}, path), chips(path, shape=(1, 3, 64, 64)))


@pytest.mark.parametrize("seed", range(15))
def test_any_genome_batch_and_size_give_torchs_numbers(seed):
    rng, kernels = random.Random(seed), [1, 3, 5, 7, 9]
    wider = {"growth": [1, 13], "first_filters": [1, 14], "dropout": [0.0, 0.4]}
    ranges = gene_ranges("laptop", wider | {"kernel": kernels, "first_kernel": kernels})
    shape = rng.choice([1, 2, 6, 8, 16, 17]), 3, rng.randint(9, 30), rng.randint(1, 30)
    pair = networks(TiramisuSpace(ranges).sample(rng), "lean", peer=Tiramisu)
    assert_same_numbers(pair, chips("lean", shape=shape))


@every_path
@pytest.mark.parametrize("shape", [(4, 3, 16, 16), (16, 3, 16, 16), (19, 3, 8, 12)], ids=str)
def test_rounding_is_of_the_plain_networks_order(shape, path):
    assert_rounds_as_the_plain_network_does(path, shape)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's flags")
@pytest.mark.parametrize("flag", ["-mno-avx512f", "-mno-avx"])
def test_a_cpu_with_narrower_vectors_gets_the_same_numbers(flag, monkeypatch):
    monkeypatch.setenv("CC", f"cc -Wall -Wextra -Werror {flag}")
    assert_rounds_as_the_plain_network_does("lean", (19, 3, 8, 12))


@every_path
def test_distributed_data_parallel_sees_every_gradient(path, tmp_path, monkeypatch):
    for library in ("GLOO", "NCCL"):
        monkeypatch.setenv(f"{library}_SOCKET_IFNAME", "lo")
    plain, ours = networks(GENOMES["several blocks"], path)
    store = distributed.FileStore(str(tmp_path / "meeting"), 1)
    backend = "nccl" if path == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    try:
        parallel = nn.parallel.DistributedDataParallel(ours)
        for _ in range(2):  # The second step fails if the first left a gradient unreduced.
            found, expected = step(parallel, chips(path)), step(plain, chips(path))
    finally:
        distributed.destroy_process_group()
    torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-10)


def test_the_lean_pass_keeps_under_half_the_plain_memory():
    inputs = chips("cpu", torch.float32, shape=(16, 3, 16, 16))
    plain, ours = (
        peak_bytes(lambda network=network: network(inputs).sum().backward(), "cpu")
        for network in networks(SMALL, "lean", torch.float32)
    )
    assert 0 < ours < plain / 2


def test_the_lean_pass_refuses_to_give_stale_gradients():
    _, ours = networks(SMALL, "lean")
    loss = ours(chips("cpu")).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="only once"):
        loss.backward()
    loss = ours(chips("cpu")).sum()
    with torch.no_grad():
        ours.network.head.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_weight_that_is_no_number_is_not_hidden_by_rectifying_or_pooling():
    _, ours = networks(SMALL, "lean")
    with torch.no_grad():
        ours.network.down[0][2].weight[0, 0] = torch.nan
        assert ours.eval()(chips("cpu")).isnan().all()


@pytest.mark.parametrize("wrong", [torch.zeros(2, 4, 8, 8).double(), torch.zeros(2, 3, 8, 8)])
def test_chips_of_another_kind_are_refused(wrong):
    with pytest.raises(ValueError, match=r"takes 3 channels of torch\.float64"):
        networks(SMALL, "lean")[1](wrong)


def test_another_process_finds_the_layers_compiled(monkeypatch):
    assert kernels_for(torch.float32)
    compiled._compile.cache_clear()
    monkeypatch.setattr(compiled, "_build", lambda *_: pytest.fail("compiled again"))
    assert kernels_for(torch.float32)


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "true"])
def test_without_a_working_compiler_torch_trains_and_the_user_is_told(
    compiler, monkeypatch, caplog
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    network = Tiramisu(SMALL, 3)
    assert isinstance(fastest(network), LeanTiramisu)
    monkeypatch.setenv("CC", compiler)
    assert fastest(network) is network
    assert f"`{compiler}` could not build" in caplog.text
