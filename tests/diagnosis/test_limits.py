"""Which step is named and what limits the skill, from made-up trainings with known skills."""

from dataclasses import replace

import pytest

from delemera.audit.findings import Audit, Finding
from delemera.core.user_code import Code
from delemera.dataset.fitted import FittedStep
from delemera.dataset.given_predictions import PredictionCheck
from delemera.diagnosis.plan import chains_of
from delemera.diagnosis.records import (
    ChainRuns,
    CurveRuns,
    Inspection,
    OwnPredictions,
    SearchProgress,
    Trials,
)
from delemera.diagnosis.verdict import DataUsed, reach_verdict
from delemera.scoring.chips import Breakdown
from delemera.search.exploring import Explored
from tests.support.trials import on_test_ground, paired_runs, trials


def verdict(one, findings=(), data=None, checks=None):
    tried = Trials(True, {}, {"one": one})
    return reach_verdict(tried, Audit(1, findings), 0.05, 0.95, data, checks=checks)


def chain(skill_of):
    """Of the steps a, b and c. `skill_of` is given the letters that are kept."""
    runs = [
        ChainRuns(kept, paired_runs(skill_of("".join("abc"[at] for at in kept)), seed))
        for seed, kept in enumerate(chains_of(3))
    ]
    steps = [FittedStep(Code(f"steps.py:{name}", "steps.py")) for name in "abc"]
    return replace(trials(skill_of("abc"), fitted={"steps": steps}), chains=runs)


@pytest.mark.parametrize(
    ("skill_of", "named"),
    [
        (lambda kept: 0.4, ""),
        (lambda kept: 0.4 - 0.2 * ("b" in kept), "b"),
        (lambda kept: 0.2 + 0.2 * ("b" in kept), ""),
        (lambda kept: 0.4 - 0.2 * ("a" in kept or "c" in kept), "a"),
        (lambda kept: 0.4 - 0.2 * ("a" in kept and "b" not in kept), ""),
    ],
    ids=["harmless", "one harms", "one helps", "two do the same harm", "the harm is undone"],
)
def test_the_step_that_costs_skill_is_named_with_its_cost(skill_of, named):
    reached = verdict(chain(skill_of))
    assert [finding.step for finding in reached.findings] == [f"steps.py:{n}" for n in named]
    assert (reached.variants["one"].limited_by == "preprocessing") == bool(named)
    for finding in reached.findings:
        low, high = finding.evidence["interval"]
        assert 0.18 < low < 0.2 < high < 0.22
        assert f"`{finding.step}`" in reached.answer[0] and finding.patch


def measured(skill=0.3, trees=0.3, short=0.3, half=0.3, **controls):
    """`short` is the skill after a quarter of the steps, and `half` on half of the ground."""
    found = trials(skill, **controls)
    rivals = dict.fromkeys(("trees", "raw_trees"), on_test_ground(trees).test["network"])
    champion = replace(found.champion, steps=600, references=found.champion.test | rivals)
    return replace(
        found,
        champion=champion,
        steps_curve=[
            CurveRuns(1, [on_test_ground(value, steps=steps)])
            for value, steps in ((short, 150), (skill, 600))
        ],
        ground_curve=[CurveRuns(0.5, [on_test_ground(half, steps=600)])],
    )


@pytest.mark.parametrize(
    ("given", "limit"),
    [
        (measured(), "inputs"),
        (measured(0, 0, 0, 0), "inputs"),
        (measured(trees=0.4), "model"),
        (measured(short=0.2), "model"),
        (measured(learns_planted_target=0.0), "model"),
        (measured(half=0.2), "ground"),
        (measured(short=0.25, half=0.1), "ground"),
        (measured(short=0.1, half=0.25), "model"),
        (trials(0.3), None),
    ],
)
def test_what_limits_the_skill(given, limit):
    assert verdict(given).variants["one"].limited_by == limit


@pytest.mark.parametrize(("steps", "limit"), [(750, "inputs"), (6000, "model")])
def test_a_searched_champions_head_start_is_not_credited_to_a_few_more_steps(steps, limit):
    found = measured()
    better = found.champion.test | on_test_ground(0.4).test
    searched = replace(
        found,
        search=SearchProgress(24, 0, False, 0.3, True, 0),
        champion=replace(found.champion, steps=steps, test=better),
    )
    assert verdict(searched).variants["one"].limited_by == limit


def test_wrong_labels_come_before_any_other_limit():
    feet = Finding("height_scale", "reproject", ("a",), "", {}, "", 1, corrupts_scores=True)
    assert verdict(measured(trees=0.4), (feet,)).variants["one"].limited_by == "labels"


def test_a_weak_network_that_failed_its_controls_is_not_plain_good_news():
    weak = trials(0.07, spread=0.01, lookup=0.5, fits_one_batch=0.0, learns_planted_target=0.0)
    assert "the model limits the skill" in verdict(weak).answer[0]


def test_the_answer_says_what_was_left_out():
    answer = verdict(trials(0.3), data=DataUsed(5, ["a", "b", "c"], 90, 10)).answer
    assert answer[1].startswith("3 of 5 DSMs gave no chips")


@pytest.mark.parametrize(("without", "is_named"), [(0.4, True), (0.21, False), (0.1, False)])
def test_a_harmful_loss_is_named_and_patched_away(without, is_named):
    own = trials(0.2, fitted={"loss": Code("train.py:loss", "train.py")})
    reached = verdict(replace(own, without={"loss": paired_runs(without, seed=1)}))
    assert [finding.step for finding in reached.findings] == ["train.py:loss"] * is_named
    assert ("delemera fix" in reached.next) == is_named
    for finding in reached.findings:
        assert finding.patch.variants[0].settings == {"loss": None}
        assert "`train.py:loss`" in reached.answer[0]
        assert reached.variants["one"].limited_by == "model"


@pytest.mark.parametrize(
    ("theirs", "ours", "answer"),
    [
        (0.3, 0.3, "as_good"),
        (0.0, 0.3, "no_skill"),
        (0.12, 0.3, "behind"),
        (0.5, 0.3, "ahead"),
        (0.0, 0.0, "no_signal"),
    ],
)
def test_the_users_own_model_gets_its_answer(theirs, ours, answer):
    found = trials(ours)
    tested = found.champion.test | {"champion": found.champion.test["network"]}
    own = OwnPredictions(tested | on_test_ground(theirs).test, Breakdown({}, {}, {}), [])
    found = replace(found, champion=replace(found.champion, predictions={"unet": own}))
    reached = verdict(found, checks={"unet": PredictionCheck(cover=0.8)})
    judged = reached.predictions["unet"]
    assert (judged.verdict, judged.lead) == (answer, pytest.approx(ours - theirs))
    assert reached.answer[0].startswith("Your model `unet`")
    assert "the 80% of the test pixels that it predicts" in reached.answer[0]
    refused = verdict(found, checks={"unet": PredictionCheck(1, "it is in feet.")})
    assert refused.answer[0] == "Your model `unet` gets no score: it is in feet."
    assert refused.predictions["unet"].skill is None and "`prediction_unet`" in refused.next


def test_a_network_that_got_few_of_its_steps_is_not_blamed():
    found = trials(0.0, learns_planted_target=0.0)
    control = replace(found.learns_planted_target, steps=22)
    judged = verdict(replace(found, learns_planted_target=control, asked_steps=150)).variants["one"]
    assert (judged.verdict, "22 of its 150" in judged.reason) == ("inconclusive", True)
    assert verdict(found).variants["one"].verdict == "trainer_fault"


@pytest.mark.parametrize(("blocks", "limit"), [(4, "ground"), (40, "model")])
def test_trees_that_lead_on_very_little_ground_do_not_blame_the_model(blocks, limit):
    found = replace(measured(trees=0.4), inspection=Inspection({}, None, blocks))
    assert verdict(found).variants["one"].limited_by == limit


@pytest.mark.parametrize(("before", "words"), [(0.1, "confirms it"), (0.3, "no gain is confirmed")])
def test_what_a_search_chose_is_tested_in_fresh_runs(before, words):
    explored = Explored(["`normalize: clahe`"], ["`normalize: global`"])
    reached = verdict(replace(trials(0.3), explored=explored, own_pipeline=paired_runs(before, 1)))
    gain = reached.variants["one"].explored
    assert (gain.before, gain.after) == pytest.approx((before, 0.3), abs=0.01)
    assert words in reached.answer[2]
