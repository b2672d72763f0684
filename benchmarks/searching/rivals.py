"""The search and its rivals. Each trains until its FLOPs are spent, with the product's trainer."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.searching.fixed import FIXED, costing
from delemera.cluster.tasks import Resources, Task
from delemera.config.genes import GeneOverrides
from delemera.config.settings import Settings
from delemera.core.records import load
from delemera.dataset.fitted import FittedVariant
from delemera.evolution.individuals import Strategy
from delemera.evolution.journal import Journal
from delemera.network.tiramisu.genome import TiramisuSpace
from delemera.search.clock import Clock
from delemera.search.driver import SearchJob
from delemera.search.exploring import Exploration
from delemera.search.fingerprint import Method
from delemera.training.birth import run_training, variant_data
from delemera.training.champion import score_test_ground
from delemera.training.tasks import DataFiles, Training, TrainingReport
from delemera.training.trainer import Trained
from tests.support.inline_workers import InlineWorkers

# What somebody who has not tuned this problem would try.
WIDE = GeneOverrides(
    depth=[1, 4],
    layers_per_block=[1, 3],
    growth=[4, 16],
    first_filters=[8, 32],
    first_kernel=[3, 5, 7],
    kernel=[3, 5],
    dropout=[0.0, 0.5],
    learning_rate=[1e-5, 1e-1],
    momentum=[0.0, 0.99],
    weight_decay=[1e-7, 1e-2],
    batch_size=[8, 16, 32, 64],
    loss=["l1", "l1_log", "l1_root", "huber_log", "mse"],
)
# Hopeless births cost less than the others, so the same FLOPs buy more.
_MOST_BIRTHS_FOR_ONE = 8


@dataclass(frozen=True)
class Run:
    """`gflops` counts training. Validation is free, which favours a search."""

    skill: float
    validation_skill: float
    gflops: float
    cpu_seconds: float
    births: int = 0
    hopeless: int = 0
    champion_birth: int = 0
    choices: list[str] = field(default_factory=list)


def _optuna(method: Method, _: Exploration | None, is_asha: bool) -> Strategy:
    from benchmarks.searching.optuna_peer import OptunaSearch

    assert method.genes
    return OptunaSearch(method.genes, method.seed, "asha" if is_asha else "hyperband")


def _tpe(method: Method, exploration: Exploration | None) -> Strategy:
    from benchmarks.searching.optuna_peer import PipelineTpe

    assert method.genes and exploration
    return PipelineTpe(exploration, TiramisuSpace(method.genes).middle(), method.seed)


@dataclass(frozen=True)
class Rival:
    """`changes` go over `search`, and `strategy` takes the place of ours."""

    changes: Mapping[str, Any] = field(default_factory=dict)
    strategy: Callable[[Method, Exploration | None], Strategy] | None = None
    share_of_flops: float = 1

    def settings(self, usual: Settings) -> Settings:
        search = replace(
            usual.search,
            births=round(usual.search.births * self.share_of_flops),
            champion_factor=round(usual.search.champion_factor * self.share_of_flops),
            **self.changes,
        )
        return replace(usual, search=search)


_PRUNED = {"genes": WIDE, "stop_hopeless": False, "inherit": True}
RIVALS = {
    "delemera": Rival(),
    "half": Rival(share_of_flops=0.5),
    "plain": Rival({"inherit": False, "stop_hopeless": False}),
    "stopping": Rival({"inherit": False, "stop_hopeless": True}),
    "both": Rival({"inherit": True, "stop_hopeless": True}),
    "random": Rival({"strategy": "random"}),
    "tpe": Rival({"stop_hopeless": False}, _tpe),
    "wide_delemera": Rival({"genes": WIDE}),
    "wide_hyperband": Rival(_PRUNED, partial(_optuna, is_asha=False)),
    "wide_asha": Rival(_PRUNED, partial(_optuna, is_asha=True)),
}


class _CountingWorkers(InlineWorkers):
    gflops = 0.0

    def run(self, task: Task) -> object:
        result = super().run(task)
        if isinstance(result, TrainingReport):
            self.gflops += result.gflops
        elif isinstance(task.argument, Training):
            self.gflops += task.argument.budget.max_gflops or 0
        return result


def _birth_gflops(settings: Settings) -> float:
    if settings.training.max_gflops is None:
        raise SystemExit("Equal FLOPs need `training.max_gflops`.")
    return settings.training.max_gflops


def search(rival: Rival, usual: Settings, data: DataFiles, folder: Path) -> Run:
    """The product's own job, on a clock whose seconds are GFLOPs."""
    began = time.process_time()
    settings = rival.settings(usual)
    gflops = _birth_gflops(usual)
    limits = replace(
        settings.search,
        births=_MOST_BIRTHS_FOR_ONE * settings.search.births,
        time_limit=(settings.search.births - 0.5) * gflops / 60,
    )
    method = Method.of(settings, settings.variants[0].name)
    method = replace(method, training=costing(method.training, gflops))
    workers = _CountingWorkers()
    clock = Clock(limits, None, lambda: workers.gflops)
    journal = Journal(folder / "journal.jsonl")
    exploration = None
    if method.explores:
        fitted = load(FittedVariant, Path(data.fitted))
        exploration = Exploration(settings.variants[0], settings.clahe, fitted)
    status = folder / "status.json"
    job = SearchJob("rival", method, limits, data, journal, clock, status, exploration)
    if rival.strategy:
        job.strategy = rival.strategy(method, exploration)
    result = job.run(lambda: workers)
    scores = result.champion.scores if result.champion else None
    assert scores and scores.test.skill is not None
    stops = [one.outcome.details.get("stopped") for one in result.individuals]
    skills = (scores.test.skill, scores.training.validation.skill)
    seconds = time.process_time() - began
    assert result.champion
    birth = result.champion.individual.birth
    choices = exploration.choices(birth.genome) if exploration else []
    counts = len(stops), stops.count("hopeless"), birth.number
    return Run(*skills, workers.gflops, seconds, *counts, choices)


def fixed_network(settings: Settings, data: DataFiles) -> Run:
    """One training, for the FLOPs of the births and of the champion together."""
    began = time.process_time()
    births = settings.search.births + settings.search.champion_factor
    budget = costing(settings.training, births * _birth_gflops(settings))
    trained = run_training(Training(data, FIXED, budget, settings.search_seed), Resources())
    assert isinstance(trained, Trained), trained
    chips = variant_data(data, None)
    skill = score_test_ground(
        trained.predictor, chips, chips.store.indices("test")
    ).by_block.skill()
    return Run(skill, trained.skill, trained.report.gflops, time.process_time() - began)
