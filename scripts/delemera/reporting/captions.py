"""Each figure's caption, with this run's budgets filled in."""

from collections.abc import Iterable

from delemera.reporting.catalogue import Entry
from delemera.reporting.results import Results


def _span(values: Iterable[int | None]) -> str:
    if not (known := sorted(set(filter(None, values)))):
        return "no"
    return f"{known[0]:,}" if len(known) == 1 else f"{known[0]:,} to {known[-1]:,}"


def caption_of(entry: Entry, results: Results) -> str:
    trials, verdict = results.trials.values(), results.verdict
    steps = _span(found.champion.steps for found in trials if found.champion)
    births = _span(found.search.births for found in trials if found.search)
    chosen = f"the best of {births} births of a search"
    if verdict.quick:
        chosen = "the best of a few small fixed networks"
    paired = _span(run.steps for found in trials for run in found.paired)
    return entry.caption.format(
        champion=f"A champion is {chosen}, trained for {steps} steps.",
        paired=f"{_span(len(found.paired) for found in trials)} small networks of {paired} steps",
        blocks=_span(found.test_blocks for found in verdict.variants.values()),
        confidence=f"{100 * verdict.confidence:g}%",
        births=births,
        side=_span(found.fitted.window for found in trials),
    )
