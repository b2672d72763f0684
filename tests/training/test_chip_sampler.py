import numpy as np

from delemera.training.data import ChipSampler


def test_small_crops_cost_one_new_chip_a_step_and_every_chip_gets_its_share():
    sampler, seen = ChipSampler(np.arange(100, 300), 20, np.random.default_rng(0)), []
    for _ in range(20_000):
        seen.append(sampler.next_chips(0.125).copy())
    assert (np.diff(seen, axis=0) != 0).sum(axis=1).max() == 1
    shares = np.bincount(np.ravel(seen))[100:] / np.size(seen) * 200
    assert 0.6 < shares.min() < shares.max() < 1.4


def test_chips_come_in_by_whole_chunks():
    held = ChipSampler(np.arange(3, 900), 160, np.random.default_rng(0), chunk=16).next_chips(0)
    assert len(set(held // 16)) <= 11


def test_whole_chips_are_replaced_as_fast_as_they_are_used():
    sampler = ChipSampler(np.arange(10**6), 20, np.random.default_rng(0))
    assert len(set(sampler.next_chips(6).tolist()) - set(sampler.next_chips(6).tolist())) == 6
