"""A finished run's stored records, and the figures that they can show, with their captions."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from delemera.config.variants import ClaheSettings
from delemera.core.errors import InputError
from delemera.core.files import read_table
from delemera.core.layout import Layout, record_of
from delemera.core.records import load
from delemera.diagnosis.records import TrialOutcome, Trials, VariantTrials
from delemera.diagnosis.verdict import Verdict, showcase
from delemera.evolution.individuals import Individual
from delemera.evolution.journal import JournalReader
from delemera.geodata.pairs.records import PairRecord, read_pairs
from delemera.geodata.records import SceneRecord
from delemera.search.folder import JOURNAL, SUMMARY, Summary

FEWEST_BIRTHS_FOR_GENES = 40


@dataclass(frozen=True)
class Entry:
    """`drawn_by` names a module here and its function. `caption_of` fills in `caption`."""

    drawn_by: str
    title: str
    caption: str

    @property
    def name(self) -> str:
        return self.drawn_by.partition(":")[2]


FIGURES = (
    Entry(
        "evidence:skills",
        "Skill on test ground",
        "Each variant's champion and the baselines, with {confidence} intervals from resampling "
        "{blocks} test blocks of ground. A variant is learnable when its whole interval lies "
        "right of the margin. {champion}",
    ),
    Entry(
        "evidence:comparisons",
        "Paired differences between variants",
        "The same {paired}, trained on each variant and scored on common held-out pixels. Small "
        "marks are single pairs of runs. A filled mark is significant after Holm's correction; "
        "the {confidence} intervals are not corrected.",
    ),
    Entry(
        "maps:steps",
        "What each of your steps costs",
        "A training chip after each step, with its own range of colours, above the skill "
        "of the chain up to there: the mean of {paired}. A step's cost is what the whole chain "
        "gains without it, with a {confidence} interval. Red is blamed.",
    ),
    Entry(
        "evidence:curves",
        "Learning curves",
        "Test skill of each champion's network trained afresh, for longer and on more of the "
        "training blocks, with {confidence} intervals over {blocks} test blocks. A curve that "
        "still rises says what limits the skill. {champion}",
    ),
    Entry(
        "evidence:breakdown",
        "Skill by scene, site and size of error",
        "Each champion on parts of the test ground, against the training constant. Of many scenes "
        "or sites, the best and the worst 12 are drawn, and a skill below -1 is drawn at -1. A "
        "constant is hard to beat where errors are small. {champion}",
    ),
    Entry(
        "maps:predictions",
        "Predicted beside true error",
        "Test chips with a low, a middling and a high true error, chosen without looking at the "
        "prediction. Grey is void. {champion}",
    ),
    Entry(
        "maps:suspects",
        "The most suspect labels",
        "The held-out chips whose true error most exceeds the prediction, one for each block. A "
        "shape with sharp edges that the DSM lacks, or has and the truth lacks, is often a change "
        "on the ground. Grey is void. {champion}",
    ),
    Entry(
        "maps:your_suspects",
        "Where your model misses most",
        "The test chips whose true error most exceeds your own prediction, one for each block. "
        "Grey is void.",
    ),
    Entry(
        "evidence:calibration",
        "Calibration",
        "True against predicted values on test ground, in 12 equally full bins of the prediction. "
        "After a search, also the share of each bin within the model's bound, which was fitted on "
        "validation ground. {champion}",
    ),
    Entry(
        "evidence:sparsification",
        "Sparsification curves",
        "The mean target that is left on test ground as the pixels rated worst are removed. Lower "
        "is better, and the oracle removes the truly worst first. The legend gives the area "
        "between a curve and the oracle's (AUSE). Trees and the base model are on a sample of "
        "the pixels. {champion}",
    ),
    Entry(
        "maps:dsms",
        "The best and the worst DSM",
        "The DSMs of one ground with the lowest and the highest mean error, less their vertical "
        "offsets, and their errors against the LiDAR. Shares are of the heights that a DSM has. "
        "Nothing is trained. Grey is void.",
    ),
    Entry(
        "maps:normalizations",
        "One chip under each normalisation",
        "The heights of one training chip of {side} pixels as the network gets them, and their "
        "distribution. Grey is void.",
    ),
    Entry(
        "maps:alignment",
        "Alignment before and after",
        "The DSM that was moved furthest, and every scene's spread of error (NMAD). The median "
        "error is removed from both maps, so they differ by the horizontal shift alone.",
    ),
    Entry(
        "maps:splits",
        "The splits",
        "Blocks of ground that hold chips, over the LiDAR, for up to four sites. No ground is in "
        "two splits.",
    ),
    Entry(
        "search:architecture",
        "The champions' architectures",
        "Drawn from each genome. A box is a block with its number of layers, and the number "
        "beside a level counts the maps that leave it. {champion} That training may use another "
        "optimiser than its birth did.",
    ),
    Entry(
        "search:fitness",
        "Fitness and IoU against births",
        "The paper's evidence: {births} births, scored on validation ground. The best so far "
        "rises even by chance, so the verdict does not rest on it. An IoU counts only above that "
        "of calling every error large.",
    ),
    Entry(
        "search:timeline",
        "The asynchronous search",
        "Each bar is one of {births} births on one worker. No worker waits for another. Time "
        "during which no search ran is cut out, and grey births failed.",
    ),
    Entry(
        "search:genes",
        "Which genes mattered",
        "The share of the variation in fitness rank that goes with each gene over {births} "
        "births, less what chance would give, with 95% intervals from resampling births. "
        "Relatives share many genes, and may inherit weights, so this is association and not "
        "cause.",
    ),
    Entry(
        "search:choices",
        "What the search chose",
        "Each choice of the pipeline's share of the pool, after each of {births} births. A choice "
        "that costs nothing may drift either way, so the verdict tests the winner in fresh runs.",
    ),
)


@dataclass
class Results:
    """Each record is read when it is first needed."""

    layout: Layout
    scene_ids: list[str]
    clahe: ClaheSettings
    has_pairs: bool = False

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """Open a results folder without its config, from what the results say of themselves."""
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
        """The records of the ready-made pairs."""
        return read_pairs(self.layout) if self.has_pairs else []

    @property
    def figures(self) -> list[Entry]:
        """The figures that have something to show."""
        variants = self.verdict.variants.values()
        left_out = set(self.verdict.data.scenes_left_out if self.verdict.data else ())
        trials = self.trials.values()
        searches = self.searches.values()
        has_truth = any(scene.trains for scene in self.usable_scenes)
        has_births = any(summary.births > 1 for summary in searches)
        # Any other figure needs a scored champion.
        can_show = {
            "comparisons": bool(self.verdict.comparisons),
            "steps": any(t.inspection and t.inspection.steps and t.chains for t in trials),
            "curves": any(variant.steps_curve or variant.ground_curve for variant in variants),
            "your_suspects": any(own.suspect_chips for own in self.verdict.predictions.values()),
            "dsms": has_truth,
            "normalizations": True,
            "alignment": has_truth,
            "splits": any(scene.id not in left_out for scene in self.usable_scenes),
            "architecture": any(t.genome and not t.fitted.network for t in trials),
            "fitness": has_births,
            "timeline": has_births,
            "genes": any(s.statuses.get("ok", 0) >= FEWEST_BIRTHS_FOR_GENES for s in searches),
            "choices": any(summary.pool_shares for summary in searches),
        }
        return [entry for entry in FIGURES if can_show.get(entry.name, self.scored)]

    @cached_property
    def verdict(self) -> Verdict:
        return load(Verdict, self.layout.verdict())

    @cached_property
    def all_trials(self) -> Trials:
        return load(Trials, self.layout.trials())

    @property
    def trials(self) -> dict[str, VariantTrials]:
        """The trials of each variant, by name."""
        return self.all_trials.variants

    @cached_property
    def scenes(self) -> list[SceneRecord]:
        return [SceneRecord.read(self.layout, scene) for scene in sorted(self.scene_ids)]

    @cached_property
    def usable_scenes(self) -> list[SceneRecord]:
        return [scene for scene in self.scenes if not scene.is_skipped]

    @cached_property
    def births(self) -> dict[str, list[Individual]]:
        """The births that each search's summary counts, in the order that they finished."""
        return {
            name: JournalReader(self.layout.search(name) / JOURNAL).evaluated(summary.budget)
            for name, summary in self.searches.items()
        }

    @cached_property
    def scored(self) -> list[str]:
        """The variants whose champion was scored."""
        return [n for n, variant in self.verdict.variants.items() if variant.skill is not None]

    @property
    def showcase(self) -> VariantTrials:
        """The trials of the variant that stands for all, in a figure with room for one."""
        return self.trials[str(showcase(self.verdict))]

    @property
    def champion(self) -> TrialOutcome:
        """The champion of `showcase`."""
        assert self.showcase.champion is not None
        return self.showcase.champion

    @cached_property
    def searches(self) -> dict[str, Summary]:
        """The summary of each variant's search. Quick mode has none."""
        names = [] if self.verdict.quick else self.trials
        return {name: load(Summary, self.layout.search(name) / SUMMARY) for name in names}


def _span(values: Iterable[int | None]) -> str:
    known = sorted(set(filter(None, values)))
    if not known:
        return "no"
    return f"{known[0]:,}" if len(known) == 1 else f"{known[0]:,} to {known[-1]:,}"


def caption_of(entry: Entry, results: Results) -> str:
    """Fill in a figure's caption with this run's numbers."""
    trials = results.trials.values()
    verdict = results.verdict
    steps = _span(tried.champion.steps for tried in trials if tried.champion)
    births = _span(tried.search.births for tried in trials if tried.search)
    chosen = f"the best of {births} births of a search"
    if verdict.quick:
        chosen = "the best of a few small fixed networks"
    paired = _span(run.steps for tried in trials for run in tried.paired)
    return entry.caption.format(
        champion=f"A champion is {chosen}, trained for {steps} steps.",
        paired=f"{_span(len(tried.paired) for tried in trials)} small networks of {paired} steps",
        blocks=_span(variant.test_blocks for variant in verdict.variants.values()),
        confidence=f"{100 * verdict.confidence:g}%",
        births=births,
        side=_span(tried.fitted.window for tried in trials),
    )
