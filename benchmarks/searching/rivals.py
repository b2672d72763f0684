"""The search and its rivals. Each trains until its FLOPs are spent, with the product's trainer."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.searching.fixed import FIXED, costing
from delemera.cluster.tasks import Resources, Task
from delemera.config.genes import GeneOverrides
from delemera.config.settings import Settings
from delemera.evolution.algorithm import SteadyState
from delemera.evolution.individuals import Birth, Individual, Strategy
from delemera.evolution.journal import Journal
from delemera.network.tiramisu.genome import TiramisuSpace
from delemera.search.clock import Clock
from delemera.search.driver import JobResult, SearchJob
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


def _evolution(method: Method) -> tuple[TiramisuSpace, int, int]:
    assert method.genes and method.pool and method.initial_population
    return TiramisuSpace(method.genes), method.pool, method.initial_population


class _NoMutation(SteadyState):
    """A child only trains on from its parent."""

    def propose(self, number: int, rng: random.Random) -> Birth:
        birth = super().propose(number, rng)
        genomes = {one.birth.number: one.birth.genome for one in self.pool}
        return birth if birth.parent is None else replace(birth, genome=genomes[birth.parent])


class _ByImprovement(SteadyState):
    """Selects on the skill that one more birth would reach, if it gained as the last one did."""

    def __init__(self, space: TiramisuSpace, pool: int, initial_population: int) -> None:
        super().__init__(space, pool, initial_population)
        self._skills: dict[int | None, float] = {}

    def observe(self, individual: Individual) -> None:
        skill = self._skills[individual.birth.number] = individual.fitness
        expected = 2 * skill - self._skills.get(individual.birth.parent, skill)
        super().observe(replace(individual, outcome=replace(individual.outcome, fitness=expected)))


def _optuna(method: Method, is_asha: bool) -> Strategy:
    from benchmarks.searching.optuna_peer import OptunaSearch

    assert method.genes
    return OptunaSearch(method.genes, method.seed, "asha" if is_asha else "hyperband")


@dataclass(frozen=True)
class Rival:
    """`strategy` takes the place of ours. `compute` is its share of the FLOPs."""

    strategy: Callable[[Method], Strategy] | None = None
    is_wide: bool = False
    prunes: bool = False
    compute: float = 1

    def settings(self, usual: Settings) -> Settings:
        search = usual.search
        search = replace(
            search,
            births=round(search.births * self.compute),
            champion_factor=round(search.champion_factor * self.compute),
            genes=WIDE if self.is_wide else search.genes,
            stop_hopeless=search.stop_hopeless and not self.prunes,
        )
        return replace(usual, search=search)


RIVALS = {
    "delemera": Rival(),
    "no_mutation": Rival(lambda method: _NoMutation(*_evolution(method))),
    "by_improvement": Rival(lambda method: _ByImprovement(*_evolution(method))),
    "wide_delemera": Rival(is_wide=True),
    "wide_delemera_half": Rival(is_wide=True, compute=0.5),
    "wide_hyperband": Rival(lambda method: _optuna(method, False), is_wide=True, prunes=True),
    "wide_asha": Rival(lambda method: _optuna(method, True), is_wide=True, prunes=True),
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


def search(rival: Rival, usual: Settings, data: DataFiles, folder: Path) -> tuple[Run, JobResult]:
    """The product's own job, on a clock whose seconds are GFLOPs."""
    began = time.process_time()
    settings = rival.settings(usual)
    birth = _birth_gflops(usual)
    limits = replace(
        settings.search,
        births=_MOST_BIRTHS_FOR_ONE * settings.search.births,
        time_limit=(settings.search.births - 0.5) * birth / 60,
    )
    method = Method.of(settings, settings.variants[0].name)
    method = replace(method, training=costing(method.training, birth))
    workers = _CountingWorkers()
    clock = Clock(limits, None, lambda: workers.gflops)
    journal = Journal(folder / "journal.jsonl")
    job = SearchJob("rival", method, limits, data, journal, clock, folder / "status.json")
    if rival.strategy:
        job.strategy = rival.strategy(method)
    result = job.run(lambda: workers)
    scores = result.champion.scores if result.champion else None
    assert scores and scores.test.skill is not None
    stops = [one.outcome.details.get("stopped") for one in result.individuals]
    skills = (scores.test.skill, scores.training.validation.skill)
    seconds = time.process_time()
    return Run(
        *skills, workers.gflops, seconds - began, len(stops), stops.count("hopeless")
    ), result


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
