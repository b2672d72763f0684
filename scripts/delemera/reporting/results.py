"""A finished run's stored records, and the captions that quote them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from delemera.config.variants import ClaheSettings
from delemera.core.errors import InputError
from delemera.core.files import read_table
from delemera.core.layout import Layout, record_of
from delemera.core.records import load
from delemera.diagnosis.plateau import evaluated_births
from delemera.diagnosis.records import Trials, VariantTrials
from delemera.diagnosis.verdict import Verdict, showcase
from delemera.evolution.individuals import Individual
from delemera.geodata.pairs.records import PairRecord, read_pairs
from delemera.geodata.records import SceneRecord
from delemera.reporting.catalogue import FEWEST_BIRTHS_FOR_GENES, FIGURES, Entry
from delemera.search.folder import SUMMARY
from delemera.search.summary import Summary


@dataclass
class Results:
    layout: Layout
    scene_ids: list[str]
    clahe: ClaheSettings
    has_pairs: bool = False

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """Without the config, from what the results say of themselves."""
        if not layout.verdict().is_file():
            remedy = "Name a results folder whose `diagnose` has run."
            raise InputError(layout.verdict(), "no such file", remedy)
        # A spreadsheet's guard against formulas is no part of the name.
        ids = [row["id"].removeprefix("'") for row in read_table(layout.scene_table())]
        with_truth = [name for name in ids if record_of(layout.errors(name)).is_file()]
        results = cls(layout, with_truth, ClaheSettings(), len(with_truth) < len(ids))
        used = (trials.fitted.clahe for trials in results.trials.values())
        results.clahe = next(filter(None, used), results.clahe)
        return results

    @cached_property
    def pairs(self) -> list[PairRecord]:
        return read_pairs(self.layout) if self.has_pairs else []

    @property
    def figures(self) -> list[Entry]:
        """Those that have something to show."""
        variants = self.verdict.variants.values()
        left_out = set(self.verdict.data.scenes_left_out if self.verdict.data else ())
        has = {
            "champion": bool(self.scored),
            "truth": any(scene.trains for scene in self.usable_scenes),
            "ground": any(scene.id not in left_out for scene in self.usable_scenes),
            "comparison": bool(self.verdict.comparisons),
            "steps": any(
                trials.inspection and trials.inspection.steps and trials.chains
                for trials in self.trials.values()
            ),
            "curves": any(variant.steps_curve or variant.ground_curve for variant in variants),
            "predictions": any(
                judged.suspect_chips for judged in self.verdict.predictions.values()
            ),
            "search": any(summary.births > 1 for summary in self.searches.values()),
            "many_births": any(
                summary.statuses.get("ok", 0) >= FEWEST_BIRTHS_FOR_GENES
                for summary in self.searches.values()
            ),
            "exploring": any(summary.pool_shares for summary in self.searches.values()),
            "network": any(t.genome and not t.fitted.network for t in self.trials.values()),
            "chips": True,
        }
        return [entry for entry in FIGURES if has[entry.needs]]

    @cached_property
    def verdict(self) -> Verdict:
        return load(Verdict, self.layout.verdict())

    @cached_property
    def all_trials(self) -> Trials:
        return load(Trials, self.layout.trials())

    @property
    def trials(self) -> dict[str, VariantTrials]:
        return self.all_trials.variants

    @cached_property
    def scenes(self) -> list[SceneRecord]:
        return [SceneRecord.read(self.layout, scene) for scene in sorted(self.scene_ids)]

    @cached_property
    def usable_scenes(self) -> list[SceneRecord]:
        return [scene for scene in self.scenes if not scene.is_skipped]

    @cached_property
    def births(self) -> dict[str, list[Individual]]:
        return {name: evaluated_births(self.layout.search(name)) for name in self.trials}

    @cached_property
    def scored(self) -> list[str]:
        """The variants whose champion was scored."""
        return [n for n, variant in self.verdict.variants.items() if variant.skill is not None]

    @property
    def showcase(self) -> str | None:
        return showcase(self.verdict)

    @cached_property
    def searches(self) -> dict[str, Summary]:
        names = [] if self.verdict.quick else self.trials
        return {name: load(Summary, self.layout.search(name) / SUMMARY) for name in names}


def _span(values: Iterable[int | None]) -> str:
    known = sorted(set(filter(None, values)))
    if not known:
        return "no"
    return f"{known[0]:,}" if len(known) == 1 else f"{known[0]:,} to {known[-1]:,}"


def caption_of(entry: Entry, results: Results) -> str:
    trials = results.trials.values()
    verdict = results.verdict
    steps = _span(
        variant_trials.champion.steps for variant_trials in trials if variant_trials.champion
    )
    births = _span(
        variant_trials.search.births for variant_trials in trials if variant_trials.search
    )
    chosen = f"the best of {births} births of a search"
    if verdict.quick:
        chosen = "the best of a few small fixed networks"
    paired = _span(run.steps for variant_trials in trials for run in variant_trials.paired)
    return entry.caption.format(
        champion=f"A champion is {chosen}, trained for {steps} steps.",
        paired=f"{_span(len(runs.paired) for runs in trials)} small networks of {paired} steps",
        blocks=_span(variant.test_blocks for variant in verdict.variants.values()),
        confidence=f"{100 * verdict.confidence:g}%",
        births=births,
        side=_span(variant_trials.fitted.window for variant_trials in trials),
    )
