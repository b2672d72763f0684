"""Folds, their pooled table, and the verdict's word on travel."""

import csv
import shutil
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import zarr

from delemera.audit.findings import Audit
from delemera.config.dataset import CrossValidation, HoldOut
from delemera.core.errors import DelemeraError
from delemera.core.layout import Layout
from delemera.dataset.splits import make_folds
from delemera.dataset.store import ChipStore
from delemera.diagnosis import cross_validation
from delemera.diagnosis.records import FoldOutcome, SiteErrors, TrialOutcome, Trials
from delemera.diagnosis.runner import TrialRunner
from delemera.diagnosis.trials import travel_trials
from delemera.diagnosis.verdict import reach_verdict
from delemera.model.folder import load_model
from tests.support.inline_workers import InlineWorkers
from tests.support.stages import TINY_GENES, TINY_TRAINING, settings
from tests.support.trials import trials

INLINE = SimpleNamespace(dashboard=None, workers=lambda *_: nullcontext(InlineWorkers()))


@pytest.fixture
def two_sites(small_project, tmp_path):
    """The town's western and eastern blocks."""
    layout = Layout(shutil.copytree(small_project.layout.root, tmp_path / "results"))
    easts = np.array([int(block.split("_")[1]) for block in ChipStore(layout.chips()).blocks])
    sites = np.where(easts <= np.median(easts), "west", "east")
    zarr.open_array(layout.chips() / "site", mode="r+")[:] = sites
    return layout


def test_two_names_for_one_place_are_no_test_of_travel(two_sites):
    store = ChipStore(two_sites.chips())
    assert not any(fold.shares_ground(store) for fold in make_folds(store, CrossValidation()))
    zarr.open_array(two_sites.chips() / "site", mode="r+")[:] = store.scenes
    with ExitStack() as stack:
        runner = TrialRunner(two_sites, tiny(two_sites).search, stack, lambda: INLINE, None)
        assert not any(travel_trials(two_sites, tiny(two_sites), runner).values())
    with pytest.raises(DelemeraError, match="shares its ground"):
        cross_validation.cross_validate(tiny(two_sites), None, None, None)


def tiny(layout, **sections):
    search = {"births": 2, "initial_population": 2, "champion_factor": 1, "genes": TINY_GENES}
    usual = {"variants": ["global"], "training": TINY_TRAINING, "search": search}
    return settings(results=str(layout.root), **usual | sections)


@pytest.mark.parametrize(
    ("by", "folds", "count"),
    [(None, None, 2), ("block", None, 5), ("block", 3, 3)],
)
def test_each_chip_is_tested_once_and_its_unit_is_then_nowhere_else(two_sites, by, folds, count):
    store = ChipStore(two_sites.chips())
    units = {None: store.sites, "scene": store.scenes, "block": store.blocks}[by]
    made = make_folds(store, CrossValidation(by, folds))
    tested = np.array([ChipStore(store.path, fold.split).splits == "test" for fold in made])
    assert len(made) == count and (tested.sum(axis=0) == 1).all()
    assert not any(set(units[is_test]) & set(units[~is_test]) for is_test in tested)


def test_a_fold_of_scenes_is_tested_only_where_nothing_trains(two_sites):
    store = ChipStore(two_sites.chips())
    folds = make_folds(store, CrossValidation("scene", 9))
    assert len(folds) == 2
    for fold in folds:
        splits = ChipStore(store.path, fold.split).splits
        seen = store.blocks[np.isin(splits, ["train", "validation"])]
        assert set(store.scenes[splits == "test"]) == set(fold.tested)
        assert not set(seen) & set(store.blocks[splits == "test"])


def test_what_the_config_holds_out_is_in_no_fold(two_sites):
    plain = ChipStore(two_sites.chips())
    store = ChipStore(plain.path, replace(plain.split, hold_out=HoldOut(sites=("east",))))
    for fold in make_folds(store, CrossValidation()):
        assert (
            (ChipStore(store.path, fold.split).splits == "unused") == (store.sites == "east")
        ).all()
    with pytest.raises(DelemeraError, match=r"needs two sites .* only `west`"):
        make_folds(store, CrossValidation("site"))


def test_the_table_has_the_skill_of_each_folds_champion_and_pools_their_errors(
    two_sites, monkeypatch
):
    monkeypatch.setattr(cross_validation, "connect", lambda *_: nullcontext(INLINE))
    cross_validation.cross_validate(tiny(two_sites), None, 1, None)
    *folds, pooled = csv.DictReader(two_sites.fold_table("csv").read_text().splitlines())
    store, sums = ChipStore(two_sites.chips()), np.zeros(2)
    for row in folds:
        model = load_model(two_sites.fold(row["fold"]).search("global") / "model")
        assert model.fitted.split.hold_out.sites == (row["tested"],)
        chips = list(store.chips(np.flatnonzero(store.sites == row["tested"])))
        said = np.concatenate([model.predict_chip(chip.heights)[chip.counted] for chip in chips])
        errors = np.abs(np.concatenate([chip.error[chip.counted] for chip in chips]))
        misses = np.nansum(np.abs(said - errors)), np.nansum(np.abs(np.nanmedian(errors) - errors))
        assert float(row["skill"]) == pytest.approx(1 - misses[0] / misses[1], abs=1e-3)
        sums += misses
    assert float(pooled["skill"]) == pytest.approx(1 - sums[0] / sums[1], abs=1e-3)
    assert float(pooled["low"]) < float(pooled["skill"]) < float(pooled["high"])


def test_the_verdict_leaves_each_site_out_and_with_one_site_trains_nothing(
    small_project, two_sites
):
    def tried(layout):
        with ExitStack() as stack:
            runner = TrialRunner(layout, tiny(layout).search, stack, lambda: INLINE, None)
            return travel_trials(layout, tiny(layout), runner)

    assert tried(small_project.layout) == {}
    seen = [(list(f.outcome.away), list(f.outcome.at_home)) for f in tried(two_sites)["global"]]
    assert seen == [(["east"], ["west"]), (["west"], ["east"])]


def judged(**skills):
    """Each variant's skills on the sites `a` and `b`."""

    def fold(site, skill):
        blocks = {f"{site}{n}": (100 * (1 - skill) + n % 2, 100, 300) for n in range(10)}
        return FoldOutcome((site,), TrialOutcome("ok", away={site: SiteErrors(blocks, 1, 1)}))

    variants = {name: trials(0.4, fitted={"name": name, "normalize": name}) for name in skills}
    travel = {name: list(map(fold, "ab", each)) for name, each in skills.items()}
    return reach_verdict(Trials(False, {}, variants, travel=travel), Audit(1, ()), 0.05, 0.95)


def test_the_variant_that_travels_is_recommended_and_one_that_fails_at_a_site_is_not():
    verdict = judged(**{"global": (0.9, -0.1), "centred": (0.1, 0.1), "local": (0.2, 0.3)})
    assert verdict.recommended == "local"
    assert verdict.travel["local"].skill == pytest.approx(0.245)
    assert "on b a constant does as well" in " ".join(verdict.answer)
    verdict = judged(**{"global": (0.02, 0.03)})
    assert verdict.recommended is None and "Add the variant `local`" in " ".join(verdict.answer)
