import random

import pytest
import torch

from delemera.config.genes import gene_ranges
from delemera.network.tiramisu.genome import TiramisuSpace
from delemera.network.tiramisu.layers import Tiramisu
from tests.support.tasks import GENOME

PARENT = GENOME | {"encoder": [[1], [2]], "bottleneck": [1], "decoder": [[1], [1]]}
CHIPS = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def used(genome):
    """Every weight and running statistic differs from a new network's."""
    torch.manual_seed(0)
    network = Tiramisu(genome, 3)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    network(3 * CHIPS)
    return network.eval()


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"growth": 9, "first_filters": 11},
        {"first_kernel": 5, "kernel": 5},
        {"encoder": [[2, 1], [3]], "bottleneck": [2], "decoder": [[2, 2], [3]]},
    ],
)
def test_a_grown_child_computes_what_its_parent_did_and_can_learn_more(change):
    parent, child = used(PARENT), Tiramisu(PARENT | change, 3).eval()
    assert not torch.allclose(child(CHIPS), parent(CHIPS), atol=0.01)
    child.inherit(parent)
    assert torch.allclose(child(CHIPS), parent(CHIPS), atol=1e-4)
    child(CHIPS).square().sum().backward()
    assert (child.head.weight.grad != 0).all()


def test_any_mutant_can_inherit():
    space, rng = TiramisuSpace(gene_ranges("laptop", {})), random.Random(0)
    for _ in range(30):
        genome = space.sample(rng)
        parent, child = used(genome), Tiramisu(space.mutate(genome, rng), 3).eval()
        child.inherit(parent)
        assert child.head.bias == parent.head.bias
        assert child(CHIPS).isfinite().all()
