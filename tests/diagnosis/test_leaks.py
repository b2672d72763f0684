import numpy as np
import pytest
from scipy import ndimage

from delemera.config.dataset import ChipSettings, SplitShares
from delemera.dataset.bands import LabelledChip
from delemera.dataset.splits import Split
from delemera.dataset.store import ChipLabels, ChipStore, StoreWriter
from delemera.diagnosis.controls import likeness_to_truth, shared_ground
from delemera.diagnosis.findings import leak_findings
from delemera.diagnosis.records import Inspection, Trials, VariantTrials
from tests.support.trials import FITTED

SIDE, COUNT = 32, 40
TRUTH, ERROR, NOISE = np.random.default_rng(0).standard_normal((3, COUNT, SIDE, SIDE), np.float32)
TRUTH = 40 + 30 * ndimage.gaussian_filter(TRUTH, (0, 1, 1))


def leaks(folder, band=NOISE, truth=TRUTH):
    writer, everywhere = StoreWriter(folder / "chips", SIDE), np.ones((SIDE, SIDE), bool)
    for at in range(COUNT):
        bands = {"dsm": truth[at] + ERROR[at], "extra": band[at]}
        chip = LabelledChip(bands, ~everywhere, 0.5, ERROR[at], everywhere)
        writer.add(chip, ChipLabels(f"scene{at}", "site", "", f"z_{at}_0", 0, 0, 0.5, 0, 0, 1, 1))
    writer.finish(ChipSettings(size=SIDE, block_size=16), Split(SplitShares(), 0))
    store = ChipStore(folder / "chips")
    found = VariantTrials(FITTED, [], inspection=Inspection(likeness_to_truth(store, store.bands)))
    return list(leak_findings(Trials(True, {}, {"one": found}, shared_ground(store))))


@pytest.mark.parametrize("band", [TRUTH / 0.3048, np.exp(-np.abs(ERROR)), ERROR + 0.1 * NOISE])
def test_a_band_made_from_the_truth_is_a_leak(tmp_path, band):
    (finding,) = leaks(tmp_path, band)
    assert (finding.kind, finding.variant, finding.corrupts_scores) == ("leakage", "one", True)
    assert "`extra`" in finding.summary


@pytest.mark.parametrize("band", [NOISE, np.abs(ERROR) + 0.5 * NOISE, TRUTH + NOISE])
def test_noise_a_confidence_and_another_dsm_are_none(tmp_path, band):
    assert leaks(tmp_path, band) == []


def test_ground_on_both_sides_is_a_leak_even_if_flipped_and_raised(tmp_path):
    truth = np.concatenate([TRUTH[:21], TRUTH[: COUNT - 21, ::-1] + 4])
    (finding,) = leaks(tmp_path, truth=truth)
    assert (finding.kind, finding.variant) == ("leakage", None)
    for scene, found in finding.evidence.items():
        assert abs(int(scene[5:]) - int(found["also_in"][5:])) == 21
