"""Made-up outcomes of the diagnosis's trainings, with known skills."""

from dataclasses import replace

import numpy as np

from delemera.dataset.bands import Moments
from delemera.dataset.fitted import Baselines, FittedVariant, HeightLookup
from delemera.diagnosis import records
from delemera.scoring.chips import PredictorScores
from delemera.scoring.scores import TestScores
from delemera.training import tasks

CONTROLS = {"fits_one_batch": 0.9, "learns_planted_target": 0.7, "no_skill_when_shuffled": 0.0}
FITTED = FittedVariant(
    name="one",
    normalize="global",
    mask_water=False,
    derived_inputs=False,
    target="absolute",
    threshold=1.0,
    channels=["dsm"],
    window=32,
    pixel_size_range=(0.5, 0.5),
    centred_scale=1,
    moments={"dsm": Moments()},
    baselines=Baselines(0.5, HeightLookup(2, [], [])),
    largest_target=100,
    water_pixels=0,
    chips_digest="",
    roughness=None,
)


def scored(skills):
    blocks = {f"b{index}": 100 * (1 - skill) for index, skill in enumerate(skills)}
    return PredictorScores(TestScores(float(np.mean(skills))), blocks)


def paired_runs(skill, seed=0, spread=0.02, blocks=20):
    skills = skill + spread * np.resize([1, -1], blocks)
    runs = [
        {f"b{index}": (100 * (1 - one), 100) for index, one in enumerate(skills + noise)}
        for noise in np.random.default_rng(seed).normal(0, 0.005, 6)
    ]
    return [records.TrialOutcome("ok", errors={"all": run, "dry": run}) for run in runs]


def _control(value):
    if isinstance(value, str):
        return records.TrialOutcome(value)
    return records.TrialOutcome("ok", validation=tasks.ValidationScores(value))


def on_test_ground(skill, spread=0.02, blocks=20, steps=None):
    skills = skill + spread * np.resize([1, -1], blocks)
    return records.TrialOutcome("ok", steps=steps, test={"network": scored(skills)})


def trials(skill, spread=0.02, blocks=20, lookup=0.0, seed=0, fitted=None, **controls):
    """A control is given as its skill, or as the status of its failure."""
    skills = skill + spread * np.resize([1, -1], blocks)
    tested = {"network": skills, "constant": skills * 0, "height_lookup": skills * 0 + lookup}
    return records.VariantTrials(
        fitted=replace(FITTED, **fitted or {}),
        paired=paired_runs(skill, seed, spread, blocks),
        champion=records.TrialOutcome("ok", test={name: scored(s) for name, s in tested.items()}),
        **{name: _control(value) for name, value in (CONTROLS | controls).items()},
    )
