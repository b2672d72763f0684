"""Findings about a variant, where the audit's are about scenes."""

from collections.abc import Iterator

from delemera.core.files import Record

_RAREST_CLASS = 0.005
_SCALING = {"normalize", "clahe"}


def _finding(kind: str, variant: str, impact: float, **said: object) -> Record:
    return {
        "kind": kind,
        "stage": "normalize",
        "scenes": [],
        "variant": variant,
        **said,
        "impact": round(min(impact, 1), 4),
        "corrupts_scores": False,
    }


def _lost_comparison(
    name: str, trials: Record, verdicts: Record, comparisons: list[Record], margin: float
) -> Record | None:
    """A loss that only the normalisation can explain, and that is large enough to act on."""
    losses = [
        pair
        for pair in comparisons
        if pair["worse"] == name
        and pair["significant"]
        and set(pair["differ_in"]) <= _SCALING
        and (verdicts[pair["better"]]["skill"] or 0) > margin
    ]
    worst = max(losses, key=lambda pair: pair["effect"], default=None)
    if worst is None or worst["effect"] < margin / 2:
        return None
    better, (low, high) = worst["better"], worst["interval"]
    return _finding(
        "normalization", name, worst["effect"] / verdicts[better]["skill"],
        summary=f"Variant {name} loses {worst['effect']:.2f} of skill ({low:.2f} to {high:.2f}) "
        f"against {better}, with the same chips, genomes and seeds.",
        evidence={key: worst[key] for key in ("better", "effect", "interval", "p_holm")},
        remedy=f"Use `normalize: {trials[better]['fitted']['normalize']}`.",
    )  # fmt: skip


def _lost_signal(name: str, verdict: Record, margin: float) -> Record | None:
    """The simple baselines read the chips before normalisation."""
    skilful = {
        baseline: scores
        for baseline, scores in verdict["baselines"].items()
        if verdict["verdict"] == "no_signal" and scores["interval"][0] > margin
    }
    if not skilful:
        return None
    best = max(skilful, key=lambda baseline: skilful[baseline]["skill"])
    return _finding(
        "normalization", name, 1.0,
        summary=f"Variant {name} has no signal, yet the {best} baseline finds a skill of "
        f"{skilful[best]['skill']:.2f} in the chips before they are normalised.",
        evidence={"baseline": best} | {key: skilful[best][key] for key in ("skill", "interval")},
        remedy="Add variants with another `normalize`, and compare them. If none does better, "
        "raise the `training` budget.",
    )  # fmt: skip


def _one_class(name: str, fitted: Record) -> Record | None:
    rate = fitted["baselines"]["constant"]
    if fitted["target"] != "class" or _RAREST_CLASS < rate < 1 - _RAREST_CLASS:
        return None
    return _finding(
        "flat_target", name, 0.7,
        summary=f"In variant {name}, {rate:.1%} of errors are above {fitted['threshold']:g} m, "
        "so nearly every pixel has one class.",
        evidence={"base_rate": rate, "threshold": fitted["threshold"]},
        remedy="Set the variant's `threshold` near the `nmad` in scenes.csv.",
    )  # fmt: skip


def variant_findings(
    trials: Record, verdicts: Record, comparisons: list[Record], margin: float
) -> Iterator[Record]:
    for name, verdict in verdicts.items():
        lost = None
        if verdict["verdict"] != "trainer_fault":
            lost = _lost_comparison(name, trials, verdicts, comparisons, margin)
        found = (
            lost or _lost_signal(name, verdict, margin),
            _one_class(name, trials[name]["fitted"]),
        )
        yield from filter(None, found)
