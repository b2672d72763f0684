import pytest
import torch

from delemera.network.unet import UNet

GENOME = {"levels": 2, "filters": 6, "convolutions": 2, "first_kernel": 3}


@pytest.mark.parametrize("shape", [(1, 1), (9, 30), (32, 32)])
def test_it_keeps_any_shape(shape):
    assert UNet(GENOME, 3, 5)(torch.ones(1, 3, *shape)).shape == (1, 5, *shape)


def test_its_flops_are_six_for_each_weight_and_pixel():
    network = UNet({"levels": 1, "filters": 4, "convolutions": 1, "first_kernel": 3}, 3, 5)
    whole, halved = 3 * 4 * 9 + 4 * 4 * 9 + 4 * 5, 4 * 8 * 9 + 8 * 4
    assert network.training_flops(32) == 6 * (whole * 32**2 + halved * 16**2)


@pytest.mark.parametrize("change", [{}, {"filters": 9}, {"first_kernel": 5}, {"levels": 3}])
def test_a_grown_child_computes_what_its_parent_did(change):
    torch.manual_seed(0)
    chips = torch.randn(2, 3, 16, 16)
    parent, child = UNet(GENOME, 3), UNet(GENOME | change, 3).eval()
    parent(3 * chips)
    assert not torch.allclose(child(chips), parent.eval()(chips), atol=0.01)
    child.inherit(parent)
    assert torch.allclose(child(chips), parent(chips), atol=1e-5)
