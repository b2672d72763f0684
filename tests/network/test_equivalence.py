"""Each of the Tiramisu's paths against the plain FC-DenseNet, on a GPU too where there is one."""

import copy

import pytest
import torch
from torch import distributed, nn

from benchmarks.plain_densenet import PlainDenseNet
from benchmarks.training_step import peak_bytes
from delemera.network.genome import stock_genome
from delemera.network.tiramisu import Tiramisu

GENOMES = {
    "small": {
        "encoder": [[1], [2]], "bottleneck": [2], "decoder": [[1], [1]], "growth": 8,
        "first_filters": 8, "dropout": 0.0,
    },
    "several blocks": {
        "encoder": [[2, 1], [1, 2]], "bottleneck": [1, 2], "decoder": [[2, 3], [2, 1]], "growth": 4,
        "first_filters": 7, "first_kernel": 5, "dropout": 0.3,
    },
    "wide kernel": {
        "encoder": [[1], [1], [1]], "bottleneck": [1], "decoder": [[2], [1], [1]], "growth": 3,
        "first_filters": 5, "kernel": 5, "dropout": 0.1,
    },
}  # fmt: skip
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
every_path = pytest.mark.parametrize("path", ["modules", "folded", "lean"])
every_device = pytest.mark.parametrize("device", DEVICES)


def networks(genes, path, device, dtype=torch.float64, layout=torch.channels_last):
    torch.manual_seed(0)
    plain, ours = (kind(stock_genome() | genes, 3) for kind in (PlainDenseNet, Tiramisu))
    with torch.no_grad():
        for norm in plain.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.weight.normal_(0.5, 1)[0] = 0
                norm.bias.normal_(0, 0.5)
    ours.load_state_dict(plain.state_dict())
    ours.tuned_devices = () if path == "modules" else (device,)
    ours.lean_from = 0 if path == "lean" else 2**62
    return [network.to(device, dtype, memory_format=layout) for network in (plain, ours)]


def chips(device, dtype=torch.float64, layout=torch.channels_last, shape=(3, 3, 16, 24)):
    values = 2 + torch.randn(shape, generator=torch.Generator().manual_seed(1))
    values[0, :, :8] = 0  # A void, in which pooling meets ties.
    return values.to(device, dtype, memory_format=layout)


def step(network, inputs, half=None):
    """Everything that one forward and backward pass gives or changes."""
    torch.manual_seed(2)
    network.zero_grad()
    with torch.autocast(inputs.device.type, half, enabled=half is not None):
        output = network(inputs)
    (output.to(inputs.dtype) - inputs.detach()[:, :1]).square().mean().backward()
    gradients = {name: value.grad for name, value in network.named_parameters()}
    return {"output": output.detach(), **gradients, **copy.deepcopy(dict(network.named_buffers()))}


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


@every_device
@every_path
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
@pytest.mark.parametrize("genome", GENOMES)
def test_training_and_then_evaluating_give_the_plain_numbers(genome, layout, path, device):
    results = []
    for network in networks(GENOMES[genome], path, device, layout=layout):
        seen = []
        for is_training in (True, True, False):
            inputs = chips(device, layout=layout)
            seen.append(step(network.train(is_training), inputs))
            for parameter in network.parameters():
                parameter.detach().sub_(parameter.grad, alpha=0.01)
        results.append(seen)
    torch.testing.assert_close(*results, rtol=1e-8, atol=1e-10)


@every_device
def test_the_stock_network_gives_the_plain_numbers_and_its_inputs_gradient(device):
    results = []
    for network in networks({}, "lean", device):
        inputs = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(3))
        inputs = inputs.to(device, torch.float64).requires_grad_()
        results.append(step(network, inputs) | {"inputs": inputs.grad})
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-9)


@every_device
@every_path
@pytest.mark.parametrize("half", [None, torch.bfloat16, torch.float16], ids=str)
def test_rounding_is_of_the_plain_networks_order(half, path, device):
    genes, shape = GENOMES["several blocks"] | {"dropout": 0.0}, (4, 3, 16, 16)
    exact = step(networks(genes, path, device)[0], chips(device, shape=shape))
    plain, ours = (
        distance(step(network, chips(device, torch.float32, shape=shape), half), exact)
        for network in networks(genes, path, device, torch.float32)
    )
    assert (ours <= 3 * plain + 1e-6).all(), (ours, plain)


@every_device
@every_path
def test_distributed_data_parallel_sees_every_gradient(path, device, tmp_path, monkeypatch):
    for library in ("GLOO", "NCCL"):
        monkeypatch.setenv(f"{library}_SOCKET_IFNAME", "lo")
    plain, ours = networks(GENOMES["several blocks"], path, device)
    store = distributed.FileStore(str(tmp_path / "meeting"), 1)
    backend = "nccl" if device == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    try:
        parallel = nn.parallel.DistributedDataParallel(ours)
        for _ in range(2):  # The second step fails if the first left a gradient unreduced.
            found, expected = step(parallel, chips(device)), step(plain, chips(device))
    finally:
        distributed.destroy_process_group()
    torch.testing.assert_close([*found.values()], [*expected.values()], rtol=1e-8, atol=1e-10)


def test_the_lean_pass_keeps_under_half_the_plain_memory():
    inputs = chips("cpu", torch.float32, shape=(1, 3, 32, 32))
    genes = {"encoder": [[4], [4]], "decoder": [[4], [4]]}
    plain, ours = (
        peak_bytes(lambda network=network: network(inputs).sum().backward(), "cpu")
        for network in networks(genes, "lean", "cpu", torch.float32)
    )
    assert 0 < ours < plain / 2


def test_the_lean_pass_refuses_to_give_stale_gradients():
    _, ours = networks(GENOMES["small"], "lean", "cpu")
    loss = ours(chips("cpu")).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="only once"):
        loss.backward()
    loss = ours(chips("cpu")).sum()
    with torch.no_grad():
        ours.head.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
