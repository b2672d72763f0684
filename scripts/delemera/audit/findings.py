"""Findings: what is wrong, where, and the patch or advice that mends it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from delemera.core import records
from delemera.core.text import name_some

Value = str | bool | int | float | None
# A closed ring of (longitude, latitude).
Outline = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class VariantChange:
    """Keys to set in one variant, or in all if `variant` is None, and what to take out of it."""

    variant: str | None
    settings: Mapping[str, Value] = field(default_factory=dict)
    drop_steps: tuple[str, ...] = ()
    only_if_normalize: str | None = None
    drop_inputs: tuple[str, ...] = ()

    def describe(self) -> list[str]:
        """Give each step of the change in words."""
        where = "every variant" if self.variant is None else f"variant {self.variant}"
        if self.only_if_normalize:
            where += f" that has `normalize: {self.only_if_normalize}`"
        sets = [f"set {_setting(key, value)} in {where}" for key, value in self.settings.items()]
        steps = [f"take `{step}` out of the `steps` of {where}" for step in self.drop_steps]
        inputs = [f"take `{name}` out of the `inputs` of {where}" for name in self.drop_inputs]
        return sets + steps + inputs


@dataclass(frozen=True)
class Patch:
    """A change to the config and the scene table.

    `settings` is by dotted config key, and `cells` by scene and then column. `exclude` is ground
    to add to a scene's `exclude`.
    """

    settings: Mapping[str, Value] = field(default_factory=dict)
    variants: tuple[VariantChange, ...] = ()
    cells: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    drop_rows: tuple[str, ...] = ()
    exclude: Mapping[str, tuple[Outline, ...]] = field(default_factory=dict)

    @classmethod
    def joining(cls, patches: Sequence[Self]) -> Self:
        """Join the patches of different scenes. Of a setting's values, the largest holds."""
        settings = sorted(setting for patch in patches for setting in patch.settings.items())
        changes = [change for patch in patches for change in patch.variants]
        return cls(
            dict(settings),
            tuple(change for index, change in enumerate(changes) if change not in changes[:index]),
            {scene: cells for patch in patches for scene, cells in patch.cells.items()},
            tuple(sorted({scene for patch in patches for scene in patch.drop_rows})),
            {scene: rings for patch in patches for scene, rings in patch.exclude.items()},
        )

    def describe(self, table: str = "the scene table") -> str:
        """Say which file, and which of its keys or columns, the patch changes."""
        in_config = [f"set {_setting(key, value)}" for key, value in self.settings.items()]
        in_config += [words for change in self.variants for words in change.describe()]
        in_table = self._describe_cells()
        if self.exclude:
            scenes = name_some(sorted(self.exclude))
            in_table.append(f"name that ground's outline in the column `exclude` for {scenes}")
        if self.drop_rows:
            rows = "row" if len(self.drop_rows) == 1 else "rows"
            in_table.append(f"remove the {rows} of {name_some(list(self.drop_rows))}")
        parts = (("the config file", in_config), (table, in_table))
        return " ".join(f"In {file}, {', and '.join(steps)}." for file, steps in parts if steps)

    def _describe_cells(self) -> list[str]:
        by_column: dict[str, dict[str, str]] = {}
        for scene, cells in sorted(self.cells.items()):
            for column, text in cells.items():
                by_column.setdefault(column, {})[scene] = text
        steps = []
        for column, texts in by_column.items():
            if len(set(texts.values())) > 1:
                values = name_some([f"{text} for {scene}" for scene, text in texts.items()])
                steps.append(f"set the column `{column}` to {values}")
            elif text := next(iter(texts.values())):
                steps.append(f"set the column `{column}` to {text} for {name_some(list(texts))}")
            else:
                steps.append(f"empty the column `{column}` for {name_some(list(texts))}")
        return steps


@dataclass(frozen=True)
class Remedy:
    """What to do, in words. `patch` is None where only a person can mend the fault."""

    sentence: str
    patch: Patch | None = None

    @classmethod
    def applying(cls, patch: Patch, advice: str = "", table: str = "the scene table") -> Self:
        """Make the remedy that says the patch in words, followed by `advice`."""
        return cls(f"{patch.describe(table)} {advice}".strip(), patch)

    @classmethod
    def setting_in_variant(cls, variant: str, key: str, value: Value) -> Self:
        """Make the remedy that sets one key of a variant."""
        return cls.applying(Patch(variants=(VariantChange(variant, {key: value}),)))

    @classmethod
    def dropping_steps(cls, variant: str, steps: Sequence[str], advice: str = "") -> Self:
        """Make the remedy that removes steps, named as in the config: `steps.py:clip`."""
        change = VariantChange(variant, drop_steps=tuple(steps))
        return cls.applying(Patch(variants=(change,)), advice)

    @classmethod
    def dropping_inputs(cls, variant: str, inputs: Sequence[str], advice: str = "") -> Self:
        """Make the remedy that removes bands from a variant's `inputs`."""
        change = VariantChange(variant, drop_inputs=tuple(inputs))
        return cls.applying(Patch(variants=(change,)), advice)


# `local` takes each scene's heights and orthos on their own terms.
NORMALIZE_BY_SCENE = Patch(
    variants=(VariantChange(None, {"normalize": "local"}, only_if_normalize="global"),)
)


def _setting(key: str, value: Value) -> str:
    return f"`{key}: {value if isinstance(value, str) else json.dumps(value)}`"


@dataclass(frozen=True)
class Finding:
    """A fault, and what to do about it. `remedy` and `patch` are a Remedy's sentence and data.

    A finding about scenes has its `evidence` by scene. One about a variant has no scenes. One that
    is `minor` is real, but leaves the scores true, so it has no patch. `cost` is in words.
    """

    kind: str
    stage: str
    scenes: tuple[str, ...]
    summary: str
    evidence: Mapping[str, object]
    remedy: str
    impact: float
    corrupts_scores: bool
    patch: Patch | None = None
    variant: str | None = None
    step: str | None = None
    minor: bool = False
    cost: str = ""


@dataclass(frozen=True)
class Audit:
    """audit.json. `scenes` counts those that were audited."""

    scenes: int
    findings: tuple[Finding, ...]

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read audit.json, as any release wrote it."""
        return records.load(cls, path, remedy="Run the target `audit`.")


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings by impact, with those that corrupt scores first and minor ones last."""
    return sorted(findings, key=lambda f: (f.minor, not f.corrupts_scores, -f.impact))


def describe_findings(findings: Iterable[Finding]) -> list[str]:
    """Give each finding as a numbered paragraph, with its cost and its remedy."""
    return [
        f"{number}. {finding.kind}, at stage {finding.stage}. {finding.summary} "
        f"{'' if finding.variant else f'It costs {finding.cost}. '}{finding.remedy}"
        for number, finding in enumerate(findings, start=1)
    ]


Evidence = Mapping[str, str | float]
# A scene that was left out costs data, which is far less harm than wrong labels.
_MOST_HARM_IF_LEFT_OUT = 0.2
_LEAST_WEIGHT = 0.05


@dataclass(frozen=True, kw_only=True)
class Fault:
    """One way to go wrong.

    `harm` is 1 where a scene's labels are wrong throughout, and near 0 where a stage made up for
    it. `cause` follows the scenes' names, and takes its numbers from the worst scene's evidence.
    `advice` is the remedy where there is no patch, and `caveat` follows a patch's own sentence.
    If it `is_measured`, a symptom's extent is its share of the scene's error.
    """

    kind: str
    stage: str
    harm: float
    cause: str
    advice: str = ""
    caveat: str = ""
    corrupts_scores: bool = False
    is_measured: bool = False


@dataclass(frozen=True)
class Symptom:
    """A fault in one scene. `extent` is the share of the scene, or of its error, that it touches.

    One that `is_mild` is real, but too small beside the DSM's own error to corrupt a score. One
    that `is_slight` is not worth mending, whatever its weight.
    """

    fault: Fault
    scene: str
    evidence: Evidence
    extent: float = 1.0
    trains: bool = True
    patch: Patch | None = None
    is_mild: bool = False
    is_slight: bool = False

    @property
    def is_minor(self) -> bool:
        """Whether it is too small to act on."""
        is_light = not self.fault.corrupts_scores and self.weight < _LEAST_WEIGHT
        return bool(self.is_slight or is_light)

    @property
    def weight(self) -> float:
        """Its extent times its fault's harm."""
        harm = self.fault.harm
        return self.extent * (harm if self.trains else min(harm, _MOST_HARM_IF_LEFT_OUT))


def _summary(fault: Fault, symptoms: list[Symptom]) -> str:
    worst = max(symptoms, key=lambda symptom: symptom.extent)
    scenes = sorted(symptom.scene for symptom in symptoms)
    summary = f"{name_some(scenes)}: {fault.cause.format(**worst.evidence)}"
    if len(scenes) > 1 and "{" in fault.cause:
        summary += f" (the figures are {worst.scene}'s)"
    left_out = sum(not symptom.trains for symptom in symptoms)
    if left_out == len(scenes):
        summary += ". Left out of training"
    elif left_out:
        summary += f". Left out of training: {left_out}"
    return f"{summary}."


def _cost(fault: Fault, symptoms: list[Symptom], scene_count: int) -> str:
    scenes = f"{len(symptoms)} of {scene_count} scenes"
    if not any(symptom.trains for symptom in symptoms):
        return f"the training data of {scenes}"
    if fault.is_measured:
        return f"up to {max(symptom.extent for symptom in symptoms):.0%} of the error in {scenes}"
    if symptoms[0].is_minor:
        return "next to nothing"
    return f"the labels of {scenes}" if fault.corrupts_scores else f"some of the use of {scenes}"


def _finding(fault: Fault, symptoms: list[Symptom], scene_count: int, table: str) -> Finding:
    remedy = Remedy(fault.advice)
    patches = [symptom.patch for symptom in symptoms if symptom.patch]
    if patches:
        remedy = Remedy.applying(Patch.joining(patches), fault.caveat, table)
    is_minor = symptoms[0].is_minor
    spoils_labels = any(symptom.trains and not symptom.is_mild for symptom in symptoms)
    return Finding(
        kind=fault.kind,
        stage=fault.stage,
        scenes=tuple(sorted(symptom.scene for symptom in symptoms)),
        summary=_summary(fault, symptoms),
        evidence={symptom.scene: symptom.evidence for symptom in symptoms},
        remedy=remedy.sentence,
        patch=None if is_minor else remedy.patch,
        impact=round(sum(symptom.weight for symptom in symptoms) / scene_count, 4),
        corrupts_scores=fault.corrupts_scores and spoils_labels and not is_minor,
        minor=is_minor,
        cost=_cost(fault, symptoms, scene_count),
    )


def gather(symptoms: Iterable[Symptom], scene_count: int, table: str) -> list[Finding]:
    """Make a finding of each fault. Scenes with no patch, and minor ones, are grouped apart."""
    groups = defaultdict(list)
    for symptom in symptoms:
        groups[symptom.fault, symptom.patch is None, symptom.is_minor].append(symptom)
    return ranked(
        _finding(fault, members, scene_count, table) for (fault, *_), members in groups.items()
    )
