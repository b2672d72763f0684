from dataclasses import replace

import pytest

from delemera.audit.findings import Audit, Finding
from delemera.dataset.fitted import Baselines, HeightLookup
from delemera.diagnosis.records import SearchProgress, TrialOutcome, Trials
from delemera.diagnosis.trials import late_gain
from delemera.diagnosis.verdict import reach_verdict
from tests.support.trials import trials


def verdict(findings=(), **variants):
    named = {n: replace(v, fitted=replace(v.fitted, name=n)) for n, v in variants.items()}
    return reach_verdict(Trials(False, {}, named), Audit(1, tuple(findings)), 0.05, 0.95)


def searched(failed=0, short_of_budget=False):
    return replace(trials(0.0), search=SearchProgress(40, failed, short_of_budget, 0, None, None))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (trials(0.3), "learnable"),
        (trials(0.3, fits_one_batch=0.0), "learnable"),
        (trials(0.3, no_skill_when_shuffled=0.2), "trainer_fault"),
        (trials(0.3, blocks=8), "inconclusive"),
        (trials(0.1, spread=0.3), "inconclusive"),
        (trials(0.0), "no_signal"),
        (trials(0.0, blocks=8), "inconclusive"),
        (trials(0.0, learns_planted_target=0.01), "trainer_fault"),
        (trials(0.0, fits_one_batch="diverged"), "trainer_fault"),
        (trials(0.0, fits_one_batch="lost"), "inconclusive"),
        (trials(0.3, no_skill_when_shuffled="lost"), "inconclusive"),
        (trials(-0.5), "trainer_fault"),
        (trials(-0.08, spread=0.12), "trainer_fault"),
        (replace(trials(0.0), stock=replace(trials(0.3).champion, steps=9)), "no_signal"),
        (replace(trials(0.0), stock=replace(trials(0.3).champion, steps=900)), "trainer_fault"),
        (trials(0.03, spread=0.01), "inconclusive"),
        (trials(0.03, spread=0.01, lookup=0.5), "trainer_fault"),
        (trials(0.0, lookup=0.02), "inconclusive"),
        (replace(trials(0.0), champion=TrialOutcome("diverged")), "trainer_fault"),
        (replace(trials(0.0), champion=TrialOutcome("lost")), "inconclusive"),
        (replace(trials(0.0), champion=TrialOutcome("timeout")), "inconclusive"),
        (searched(failed=39), "inconclusive"),
        (searched(failed=3), "no_signal"),
        (replace(trials(0.0), champion=TrialOutcome("out_of_memory")), "inconclusive"),
        (searched(short_of_budget=True), "inconclusive"),
    ],
)
def test_the_data_is_blamed_only_on_evidence_and_after_the_controls(given, expected):
    reached = verdict(one=given)
    assert reached.variants["one"].verdict == expected
    assert reached.answer[0].startswith("The data is at fault") == (expected == "no_signal")
    assert bool(reached.variants["one"].next) == (expected != "learnable")


def test_the_ground_that_it_asks_for_does_settle_it():
    advice = verdict(one=trials(0.1, spread=0.3)).variants["one"].next
    more = trials(0.1, spread=0.3, blocks=int(advice.split()[1]) // 2 * 2)
    assert verdict(one=more).variants["one"].verdict == "learnable"


@pytest.mark.parametrize(("lookup", "as_good"), [(0.1, False), (0.3, True), (0.5, True)])
def test_it_says_when_a_baseline_does_as_well(lookup, as_good):
    reached = verdict(one=trials(0.3, lookup=lookup))
    assert reached.variants["one"].baselines["height_lookup"].as_good == as_good
    assert ("height lookup" in reached.answer[1]) == as_good


def test_a_losing_normalisation_is_named_and_another_target_is_not_ranked():
    reached = verdict(
        clahe=trials(0.1, seed=1, fitted={"normalize": "clahe"}),
        plain=trials(0.3),
        slope=trials(0.6, fitted={"target": "gradient"}),
    )
    (pair,), (finding,) = reached.comparisons, reached.findings
    assert (pair.better, pair.worse, pair.significant) == ("plain", "clahe", True)
    assert pair.interval[0] < 0.2 < pair.interval[1] < 0.22
    assert (finding.kind, finding.stage) == ("normalization", "normalize")
    assert "`normalize: global`" in finding.remedy
    assert reached.unranked == ["slope"]
    assert "the preprocessing of variant clahe damages" in reached.answer[0]


def test_what_local_gives_up_at_home_is_told_and_is_no_finding():
    reached = verdict(local=trials(0.2, seed=1, fitted={"normalize": "local"}), plain=trials(0.3))
    assert reached.findings == [] and "plain beats local" in " ".join(reached.answer)


def test_a_masked_variant_is_compared_on_dry_pixels_alone():
    wet = trials(0.3)
    for run in wet.paired:
        run.errors["all"] = {block: [900, 100] for block in run.errors["dry"]}
    (pair,) = verdict(wet=wet, dry=trials(0.3, fitted={"mask_water": True})).comparisons
    assert (pair.pixels, pair.effect, pair.significant) == ("dry", 0, False)


def test_failed_runs_are_no_evidence_against_a_variant():
    failing = trials(0.3, seed=1)
    failing.paired[:4] = [TrialOutcome("diverged")] * 4
    (pair,) = verdict(one=trials(0.3), other=failing).comparisons
    assert (len(pair.run_effects), pair.significant) == (2, False)


def test_a_signal_that_only_a_baseline_finds_is_the_models_fault():
    reached = verdict(one=trials(0.0, lookup=0.3))
    assert (reached.findings, reached.variants["one"].limited_by) == ([], "model")
    assert reached.answer[0].startswith("The model is at fault")
    assert "height lookup baseline has a skill of 0.30" in reached.answer[1]


def test_a_loss_that_another_key_may_explain_does_not_blame_normalize():
    worse = trials(0.1, seed=1, fitted={"normalize": "clahe", "derived_inputs": True})
    reached = verdict(worse=worse, plain=trials(0.3))
    assert reached.comparisons[0].differ_in == ["normalize", "derived_inputs"]
    assert reached.findings == []


def test_a_loss_to_a_variant_without_skill_is_no_finding():
    reached = verdict(clahe=trials(-0.04, seed=1, fitted={"normalize": "clahe"}), plain=trials(0.0))
    assert (reached.comparisons[0].significant, reached.findings) == (True, [])


def test_a_threshold_that_leaves_one_class_is_a_flat_target():
    rare = {"target": "class", "baselines": Baselines(0.001, HeightLookup(2, [], []))}
    assert [f.kind for f in verdict(one=trials(0.0, fitted=rare)).findings] == ["flat_target"]


def test_skill_on_corrupt_labels_is_not_good_news():
    feet = Finding("height_scale", "reproject", ("a",), "", {}, "", 1, corrupts_scores=True)
    answer = verdict([feet], one=trials(0.9)).answer
    assert answer[0].startswith("The data is at fault, at stage reproject (height_scale in a)")
    rare = verdict([replace(feet, impact=1 / 1500)], one=trials(0.3))
    assert rare.answer[0].startswith("A network can learn")


def test_the_plateau_is_about_the_second_half_of_the_births():
    assert late_gain([0.1, 0.3, 0.2, 0.1, 0.305, 0.2, 0.1, 0.3]) == pytest.approx(0.005)
    assert late_gain([0.1, 0.3, 0.2, 0.1, 0.1, 0.2, 0.1, 0.4]) == pytest.approx(0.1)
    assert late_gain([0.1, 0.2]) is None


@pytest.mark.parametrize(
    ("own", "spread", "said", "advice"),
    [
        (70, 2, "a clear gain", "Fuse DSMs of such ground with it"),
        (85, 30, "no clear gain", "Keep the base model"),
        (95, 2, "no clear gain", "Keep the base model"),
    ],
)
def test_it_advises_the_base_model_unless_training_clearly_fuses_better(own, spread, said, advice):
    errors = {"network": [own + spread, own - spread], "base": [90, 90], "median": [100, 100]}
    fusions = {name: {f"b{n}": both[n % 2] for n in range(20)} for name, both in errors.items()}
    given = trials(0.3)
    reached = verdict(one=replace(given, champion=replace(given.champion, fusions=fusions)))
    assert f"0.{own} of the median's error, and the base model's 0.90: {said}." in reached.answer[1]
    assert reached.next.startswith(advice)
