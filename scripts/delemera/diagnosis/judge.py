"""One variant's verdict. docs/verdict.md gives the rules."""

import math

import numpy as np

from delemera.core.files import Record
from delemera.diagnosis.plan import CONTROL_NAMES
from delemera.diagnosis.statistics import gain_interval

FEWEST_BLOCKS = 10
_CONTROL_SKILL = 0.25
_FAILURES = {
    "fits_one_batch": "could not fit a single batch",
    "learns_planted_target": "could not learn a planted target",
    "no_skill_when_shuffled": "showed skill on shuffled targets",
}
_TRY_AGAIN = "See logs/trials.log, mend the cause, and run again with `--forcerun run_trials`."
_CHECK_TRAINER = "Check `search.genes` (the learning rate first) and the `training` budget."


def _control(name: str, outcome: Record, margin: float) -> Record:
    """`passed` is None where the machine failed, which says nothing about the trainer."""
    if outcome["status"] != "ok":
        passed = False if outcome["status"] == "diverged" and name != CONTROL_NAMES[-1] else None
        return {"status": outcome["status"], "skill": None, "passed": passed}
    skill = outcome["validation"]["skill"]
    passed = skill < margin if name == CONTROL_NAMES[-1] else skill >= _CONTROL_SKILL
    return {"status": "ok", "skill": skill, "passed": passed}


def _scored(trials: Record, confidence: float) -> Record:
    """The champion's scores and each baseline's, with intervals from the same blocks."""
    tested = dict(trials["champion"]["test"])
    if trials.get("stock", {}).get("status") == "ok":
        tested["stock_tiramisu"] = trials["stock"]["test"]["network"]
    blocks = sorted(tested["network"]["blocks"])
    errors = {name: np.array([one["blocks"][b] for b in blocks]) for name, one in tested.items()}
    constant, scores = errors["constant"], {}
    for name, one in tested.items():
        interval = gain_interval(constant - errors[name], constant, confidence)
        lead = gain_interval(errors[name] - errors["network"], constant, confidence)
        scores[name] = one["scores"] | {"interval": interval}
        if name != "network":
            scores[name] |= {"network_lead": lead, "as_good": bool(lead and lead[0] <= 0)}
    if "stock_tiramisu" in scores:
        scores["stock_tiramisu"]["steps"] = trials["stock"]["steps"]
    return {**scores.pop("network"), "test_blocks": len(blocks), "baselines": scores}


def _more_ground(found: Record, margin: float) -> str:
    """The interval narrows with the square root of the number of blocks."""
    (low, high), skill = found["interval"], found["skill"]
    reach = skill - low if skill > margin else high - skill
    needed = found["test_blocks"] * (reach / max(abs(skill - margin), 1e-6)) ** 2
    if needed > 100 * found["test_blocks"]:
        return "More ground will hardly settle it. Train for longer, or change `diagnose.margin`."
    return (
        f"About {math.ceil(needed) + 1} test blocks would settle it, where there are "
        f"{found['test_blocks']}: add ground. Longer training may also."
    )


def _decide(found: Record, margin: float) -> tuple[str, str, str]:
    """The verdict, why, and what to do next."""
    controls = found["controls"]
    failed = [name for name, control in controls.items() if control["passed"] is False]
    has_blocks = found["test_blocks"] >= FEWEST_BLOCKS
    if has_blocks and found["interval"][0] > margin and CONTROL_NAMES[-1] not in failed:
        if controls[CONTROL_NAMES[-1]]["passed"] is None:
            return "inconclusive", "there is skill, but a control did not finish", _TRY_AGAIN
        return "learnable", f"its skill is clearly above the margin of {margin:g}", ""
    if failed:
        why = f"the network {' and '.join(_FAILURES[name] for name in failed)}"
        return "trainer_fault", f"{why}, so the data cannot be judged", _CHECK_TRAINER
    if has_blocks and found["skill"] < -margin and found["interval"][1] < 0:
        return "trainer_fault", "the network does clearly worse than a constant", _CHECK_TRAINER
    if not has_blocks:
        why = f"there are {found['test_blocks']} test blocks, and a verdict needs {FEWEST_BLOCKS}"
        return "inconclusive", why, "Add ground, or lower `chips.size` for smaller blocks."
    if found["interval"][1] >= margin:
        why = f"the interval holds the margin of {margin:g}"
        return "inconclusive", why, _more_ground(found, margin)
    return _without_skill(found, margin)


def _without_skill(found: Record, margin: float) -> tuple[str, str, str]:
    """The data is blamed only when nothing else can explain it."""
    stock, search = found["baselines"].get("stock_tiramisu"), found["search"]
    if stock and stock["interval"][0] > margin:
        why = "the stock Tiramisu finds a signal in the same inputs, and the champion does not"
        return "trainer_fault", why, _CHECK_TRAINER
    if any(control["passed"] is None for control in found["controls"].values()):
        return "inconclusive", "there is no skill, but a control did not finish", _TRY_AGAIN
    if search and search["short_of_budget"]:
        why = "there is no skill yet, but the search stopped short of its budget"
        return "inconclusive", why, "The same command continues the search."
    if search and 2 * search["failed"] > search["births"]:
        why = f"there is no skill, but {search['failed']} of {search['births']} births failed"
        return "inconclusive", why, "The journal gives their errors. Mend the cause."
    why = (
        f"its skill is clearly below the margin of {margin:g}, and the trainer passed its controls"
    )
    return "no_signal", why, "Mend the findings, if any. Then try other inputs or another target."


def _without_champion(trials: Record) -> tuple[str, str, str]:
    if trials["search"] and "champion" not in trials:
        why = "the search has no finished champion yet"
        return "inconclusive", why, "The same command continues the search."
    outcomes = [trials["champion"]] if "champion" in trials else trials["paired"]
    statuses = sorted({outcome["status"] for outcome in outcomes})
    if statuses == ["ok"]:
        return "inconclusive", "no test pixel has a known target", "Check the `water` masks."
    why = f"training failed ({', '.join(statuses)}), which is no evidence against the data"
    return "trainer_fault", why, _CHECK_TRAINER if statuses == ["diverged"] else _TRY_AGAIN


def judge_variant(trials: Record, margin: float, confidence: float) -> Record:
    found = {
        "skill": None,
        "interval": None,
        "test_blocks": 0,
        "baselines": {},
        "controls": {n: _control(n, trials[n], margin) for n in CONTROL_NAMES if n in trials},
        "search": trials["search"],
        "failed_runs": sum(run["status"] != "ok" for run in trials["paired"]),
    }
    if trials.get("champion", {}).get("test"):
        found |= _scored(trials, confidence)
        decision = _decide(found, margin)
    else:
        decision = _without_champion(trials)
    return dict(zip(("verdict", "reason", "next"), decision, strict=True)) | found
