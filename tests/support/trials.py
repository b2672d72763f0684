"""Made-up outcomes of the diagnosis's trainings, with known skills."""

import numpy as np

CONTROLS = {"fits_one_batch": 0.9, "learns_planted_target": 0.7, "no_skill_when_shuffled": 0.0}


def _tested(skills):
    blocks = {f"b{index}": 100 * (1 - skill) for index, skill in enumerate(skills)}
    return {"scores": {"skill": float(np.mean(skills))}, "blocks": blocks}


def trials(skill, spread=0.02, blocks=20, lookup=0.0, seed=0, fitted=None, **controls):
    """A control is given as its skill, or as the status of its failure."""
    rng = np.random.default_rng(seed)
    skills = skill + spread * np.resize([1, -1], blocks)
    paired = [
        {f"b{index}": [100 * (1 - one), 100] for index, one in enumerate(skills + noise)}
        for noise in rng.normal(0, 0.005, 6)
    ]
    tested = {"network": skills, "constant": skills * 0, "height_lookup": skills * 0 + lookup}
    variant = {"target": "absolute", "normalize": "global", "mask_water": False, "threshold": 1.0}
    return {
        "fitted": variant | {"baselines": {"constant": 0.5}} | (fitted or {}),
        "search": None,
        "paired": [{"status": "ok", "errors": {"all": run, "dry": run}} for run in paired],
        "champion": {"status": "ok", "test": {name: _tested(s) for name, s in tested.items()}},
        **{
            name: {"status": value}
            if isinstance(value, str)
            else {"status": "ok", "validation": {"skill": value}}
            for name, value in (CONTROLS | controls).items()
        },
    }
