from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import delemera
from delemera.config.dataset import ChipSettings, SplitShares
from delemera.config.variants import ClaheSettings, Variant
from delemera.core.layout import Layout
from delemera.core.records import load, save
from delemera.dataset.bands import LabelledChip
from delemera.dataset.derived import pair_channels
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.normalize import fit_baselines, fit_variant
from delemera.dataset.preprocessing import Preprocessing
from delemera.dataset.splits import Split
from delemera.dataset.store import ChipLabels, StoreWriter
from delemera.geodata.pairs.records import PairRecord, PairRecords
from delemera.targets.kinds import AbsoluteError
from tests.support.files import town


@pytest.fixture
def fitted(small_project):
    return load(FittedVariant, small_project.layout.normalization("global"))


def chip(raised=0.0):
    dsm = town(32) + np.float32(raised)
    dsm[:2] = np.nan
    water = np.zeros(dsm.shape, bool)
    water[:, :4] = True
    return LabelledChip({"dsm": dsm}, water, 0.5, dsm - 23, np.ones(dsm.shape, bool))


def network_inputs(chip, fitted):
    return Preprocessing(fitted, Path()).inputs(chip)


def target(chip, fitted):
    return Preprocessing(fitted, Path()).target(chip)


def test_the_fit_sees_training_ground_alone(small_project, fitted):
    chips = delemera.open_chips(small_project.layout.root).load()
    training = chips.isel(chip=chips.split.values == "train")
    heights = training.dsm.values[training.counted.values].astype(float)
    assert fitted.moments["dsm"].mean == pytest.approx(np.nanmean(heights), abs=1e-6)
    assert fitted.moments["dsm"].deviation == pytest.approx(np.nanstd(heights), abs=1e-6)
    errors = np.abs(training.error.values[training.counted.values])
    assert fitted.baselines.constant == pytest.approx(np.nanmedian(errors), abs=1e-6)


@pytest.mark.parametrize("method", ["global", "centred", "clahe"])
def test_only_global_normalisation_keeps_the_altitude(fitted, method):
    fitted = replace(fitted, normalize=method)
    (low, valid, *_), (high, *_) = (network_inputs(chip(raised), fitted) for raised in (0, 64))
    step = 64 / fitted.moments["dsm"].deviation if method == "global" else 0
    np.testing.assert_allclose((high - low)[2:], step, atol=0.05)
    assert low[2:].std() > 0.1
    assert not low[:2].any()
    np.testing.assert_array_equal(valid, np.isfinite(chip().heights))


def test_masked_water_leaves_the_inputs_and_the_target(fitted):
    fitted = replace(fitted, mask_water=True)
    flooded = replace(
        chip(), bands={"dsm": np.where(chip().water, np.float32(900), chip().heights)}
    )
    np.testing.assert_array_equal(network_inputs(flooded, fitted), network_inputs(chip(), fitted))
    assert not network_inputs(chip(), fitted)[:2, :, :4].any()
    assert np.isnan(target(chip(), fitted)[:, :4]).all()
    np.testing.assert_array_equal(target(chip(), fitted)[:, 4:], np.abs(chip().error[:, 4:]))


def test_derived_inputs_match_scipy_and_ignore_voids(fitted):
    inputs = dict(zip(fitted.channels, network_inputs(chip(), fitted), strict=True))
    heights = np.where(inputs["valid"], inputs["dsm"], np.nan)[1:]
    means = ndimage.generic_filter(heights, np.nanmean, 5, mode="constant", cval=np.nan)
    expected = np.nan_to_num(np.arcsinh((heights - means) / fitted.roughness))
    np.testing.assert_allclose(inputs["relief"][1:], expected, atol=1e-3)


def test_orthos_correlate_whatever_their_exposure():
    grey, other = np.random.default_rng(0).standard_normal((2, 64, 64), "f4")
    np.testing.assert_allclose(pair_channels(grey, 3 * grey + 5)["correlation"], 1, atol=1e-3)
    assert pair_channels(grey, other)["correlation"].mean() == pytest.approx(-1, abs=0.1)


def test_the_gradient_and_class_targets(fitted):
    row, column = np.mgrid[:32, :32]
    tilted = replace(chip(), error=0.3 * row - 0.4 * column)
    np.testing.assert_allclose(target(tilted, replace(fitted, target="gradient")), 1, rtol=1e-6)
    classes = target(chip(), replace(fitted, target="class", threshold=2))
    assert np.isnan(classes[:2]).all()
    np.testing.assert_array_equal(classes[2:], np.abs(chip().error[2:]) > 2)


def test_the_height_lookup_is_the_median_for_each_two_metres():
    heights = np.repeat([10.5, 11.9, 12.1], 30)
    baselines = fit_baselines(heights, np.repeat([1.0, 2.0, 7.0], 30), AbsoluteError(1))
    said = baselines.predict(np.array([-5, 10.0, 13.9, 80]))
    assert said["height_lookup"].tolist() == [1.5, 1.5, 7, 7]
    assert said["constant"].tolist() == [2] * 4


def test_unsigned_pairs_are_refused_for_a_surface_however_many_rows_gave_no_chip(tmp_path):
    layout, flat = Layout(tmp_path), chip()
    store = StoreWriter(layout.chips(), 32)
    for number in range(10):
        labels = ChipLabels("last", "pairs", "", f"0/pairs_{number}_0", 0, 0, 0.5, 0, 0, 1, 1)
        store.add(replace(flat, error=np.abs(flat.error)), labels)
    store.finish(ChipSettings(size=32, block_size=32), Split(SplitShares(), 0))
    pairs = [PairRecord(id=name, site="", dsm="") for name in [*map(str, range(300)), "last"]]
    save(layout.pair_records(), PairRecords(pairs))
    with pytest.raises(delemera.DelemeraError, match="hold only its size"):
        fit_variant(layout, Variant("one", explore=("target",)), ClaheSettings())
