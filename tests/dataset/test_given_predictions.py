"""A `prediction_NAME` column is judged only if its sign, its unit and its cover allow that."""

import re

import numpy as np
import pytest

from delemera.dataset.given_predictions import PredictionCheck

RNG = np.random.default_rng(0)
# Each pixel's median error spans two decades, and blunders put the mean far above it.
MEDIANS = np.exp(RNG.normal(-0.7, 1.2, (20, 32, 32)))
ERRORS = MEDIANS * np.exp(RNG.normal(0, 1, MEDIANS.shape))
SIGNS = RNG.choice([-1, 1], ERRORS.shape)
CHIPS = np.arange(20)[:, None, None]


@pytest.mark.parametrize(
    ("predicted", "words"),
    [
        (100 * ERRORS, "about 100 times too large"),
        (100 * MEDIANS, "times too large"),
        (MEDIANS / 0.3048, "about 3.[2-4] times too large"),
        (MEDIANS / 50, "times too small"),
        (SIGNS * ERRORS, "(49|50|51)% of its values are below 0"),
        (np.log(MEDIANS), "below 0"),
        (np.where(ERRORS < 0.3, 0.15, np.nan), "only 3.% of the pixels.* no fair sample"),
        (np.where(np.abs(ERRORS - MEDIANS) < 5, MEDIANS, np.nan), "only 9.% .* no fair sample"),
        (np.where(np.abs(ERRORS / ERRORS.mean() - 1) < 0.3, ERRORS.mean(), np.nan), "no fair"),
        (np.full_like(ERRORS, 50), "times too large"),
    ],
)
def test_what_cannot_be_judged_is_named(predicted, words):
    assert re.search(words, PredictionCheck.of(predicted, ERRORS).fault)


@pytest.mark.parametrize(
    "predicted",
    [
        MEDIANS,
        MEDIANS * np.exp(0.5),  # The mean, as a squared loss gives.
        MEDIANS - 0.05,
        np.zeros_like(ERRORS),
        np.full_like(ERRORS, 0.5),
        RNG.permuted(ERRORS, axis=2),
    ],
)
def test_a_good_model_and_a_bad_one_are_both_judged(predicted):
    assert PredictionCheck.of(predicted, ERRORS) == PredictionCheck(cover=1)


@pytest.mark.parametrize(
    ("is_given", "cover"), [(CHIPS < 5, 0.25), (np.arange(32) >= 4, 0.875), (CHIPS < 0, 0)]
)
def test_holes_that_do_not_follow_the_error_are_only_counted(is_given, cover):
    errors = ERRORS * np.where(CHIPS < 5, 1, 4)
    predicted = np.where(is_given, errors, np.nan)
    assert PredictionCheck.of(predicted, errors) == PredictionCheck(cover)


def test_a_constant_for_the_easy_chips_alone_is_not_judged():
    errors = ERRORS * np.where(CHIPS < 5, 1, 4)
    predicted = np.where(CHIPS < 5, np.full_like(errors, 0.5), np.nan)
    assert "only 25% of the pixels" in PredictionCheck.of(predicted, errors).fault
