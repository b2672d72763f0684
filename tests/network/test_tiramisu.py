import copy
import json
import random

import torch
from hypothesis import given
from hypothesis import strategies as st

from delemera.config.genes import CHOICES, PRESETS, gene_ranges
from delemera.network.tiramisu.genome import TiramisuSpace, stock_genome
from delemera.network.tiramisu.layers import Tiramisu


def assert_in_range(genome, ranges):
    levels = genome["encoder"] + genome["decoder"]
    values = {
        "depth": [len(genome["encoder"]), len(genome["decoder"])],
        "blocks_per_level": list(map(len, levels)),
        "bottleneck_blocks": [len(genome["bottleneck"])],
        "layers_per_block": [n for level in [*levels, genome["bottleneck"]] for n in level],
    }
    for gene, allowed in ranges.items():
        for value in values.get(gene) or [genome[gene]]:
            assert value in allowed if gene in CHOICES else allowed[0] <= value <= allowed[1], gene


def test_the_stock_genome_is_the_57_layer_network_and_lies_in_the_papers_space():
    assert sum(weights.numel() for weights in Tiramisu(stock_genome(), 3).parameters()) == 1_374_865
    assert_in_range(stock_genome(), gene_ranges("paper", {}))


@given(
    preset=st.sampled_from(sorted(PRESETS)),
    seed=st.integers(0, 10**6),
    mutations=st.integers(0, 40),
    shape=st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(8, 70), st.integers(8, 70)),
)
def test_any_genome_after_any_mutations_builds_and_keeps_the_shape(preset, seed, mutations, shape):
    space, rng = TiramisuSpace(gene_ranges(preset, {})), random.Random(seed)
    genome = space.sample(rng)
    for _ in range(mutations):
        parent, before = genome, copy.deepcopy(genome)
        genome = space.mutate(parent, rng)
        assert genome != parent == before
        assert_in_range(genome, gene_ranges(preset, {}))
    assert json.loads(json.dumps(genome)) == genome
    # The paper's networks are large, so only their shapes are worked out.
    with torch.device("meta" if preset == "paper" else "cpu"):
        output = Tiramisu(genome, shape[1]).train()(torch.randn(shape))
    assert output.shape == (shape[0], 1, *shape[2:])


def test_mutation_adds_and_removes_blocks_and_levels():
    space, rng, parent = TiramisuSpace(gene_ranges("paper", {})), random.Random(0), stock_genome()
    parent["bottleneck"] = [4, 4]
    children = [space.mutate(parent, rng) for _ in range(600)]
    assert {len(child["encoder"]) for child in children} >= {4, 5, 6}
    assert {len(child["bottleneck"]) for child in children} >= {1, 2, 3}
    for gene in parent:
        assert any(child[gene] != parent[gene] for child in children), gene


def test_a_space_of_one_genome_still_mutates():
    fixed = {
        gene: v[:1] * (1 if gene in CHOICES else 2) for gene, v in gene_ranges("laptop", {}).items()
    }
    space, rng = TiramisuSpace(gene_ranges("laptop", fixed)), random.Random(0)
    assert space.mutate(space.sample(rng), rng) == space.sample(rng)


def test_its_flops_are_six_for_each_weight_and_pixel():
    shape = {"encoder": [[1]], "bottleneck": [1], "decoder": [[1]], "first_filters": 4, "growth": 2}
    network = Tiramisu(stock_genome() | shape, 3)
    whole, halved = 3 * 4 * 9 + 4 * 2 * 9 + 6 * 6 + 8 * 2 * 9 + 10, 6 * 2 * 9 + 2 * 2 * 9
    assert network.training_flops(64) == 6 * (whole * 64**2 + halved * 32**2)
