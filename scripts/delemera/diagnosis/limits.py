"""What limits a variant's skill. docs/verdict.md gives the rules."""

from dataclasses import replace

from delemera.audit.findings import Finding
from delemera.config.diagnosis import FEWEST_TEST_BLOCKS
from delemera.diagnosis.curves import Curve
from delemera.diagnosis.evidence import BASELINE_NAMES, OWN_INPUTS
from delemera.diagnosis.judge import FAILURES, LimitedBy, VariantVerdict
from delemera.diagnosis.plan import POSITIVE_CONTROLS

# One bad scene among hundreds is a finding, and not yet the answer.
_LEAST_CORRUPTING_IMPACT = 0.01
Limit = tuple[LimitedBy | None, str]


def corrupting(findings: list[Finding]) -> list[Finding]:
    return [f for f in findings if f.corrupts_scores and f.impact >= _LEAST_CORRUPTING_IMPACT]


def _rise(curve: Curve) -> str:
    low, high = curve.interval or (curve.gain, curve.gain)
    return f"{curve.gain:.2f} of skill ({low:.2f} to {high:.2f})"


def _by_findings(name: str, findings: list[Finding]) -> Limit | None:
    for finding in corrupting(findings):
        if finding.variant in (None, name):
            return "labels", f"the finding `{finding.kind}` makes its scores untrue"
    for finding in findings:
        if finding.variant == name and finding.kind in ("preprocessing", "normalization"):
            whole = "the normalisation" if finding.kind == "normalization" else "the whole chain"
            what = f"the step `{finding.step}`" if finding.step else whole
            return "preprocessing", f"{what} clearly costs skill"
    return None


def _by_model(found: VariantVerdict, margin: float) -> Limit | None:
    failed = [
        n for n in POSITIVE_CONTROLS if n in found.controls and found.controls[n].passed is False
    ]
    if failed:
        return "model", f"the network {' and '.join(FAILURES[name] for name in failed)}"
    for name in OWN_INPUTS:
        if (rival := found.quotable.get(name)) and rival.leads_by(margin / 2):
            rival_name = f"the {BASELINE_NAMES[name]} baseline"
            return "model", f"{rival_name} reaches {rival.skill:.2f} with the same inputs"
    if found.verdict == "trainer_fault":
        return "model", found.reason
    return None


def _by_curves(found: VariantVerdict) -> Limit:
    steps, ground = found.steps_curve, found.ground_curve
    if found.test_blocks < FEWEST_TEST_BLOCKS:
        return None, "there are too few test blocks to tell"
    from_ground = ground.gain if ground and ground.rises else 0
    if steps and steps.rises and steps.gain >= from_ground:
        before, last = steps.points[-2:]
        return "model", f"going from {before.at:g} to {last.at:g} steps still adds {_rise(steps)}"
    if ground and ground.rises:
        return "ground", f"the second half of the training ground still adds {_rise(ground)}"
    if not steps or not ground or "trees" not in found.baselines:
        return None, "the learning curves were not measured"
    return (
        "inputs",
        "boosted trees do no better, and neither more steps nor more ground clearly helps",
    )


def with_limit(
    name: str, found: VariantVerdict, findings: list[Finding], margin: float
) -> VariantVerdict:
    limit, why = _by_findings(name, findings) or _by_model(found, margin) or _by_curves(found)
    return replace(found, limited_by=limit, limit_reason=why)
