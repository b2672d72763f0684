"""Optuna as a strategy for our search loop: TPE with Hyperband, or random trials with ASHA.

A trial's unit of resource is one birth's budget. One that is not pruned goes on from its own
weights, for up to nine.
"""

import random
from collections import deque
from typing import Any, Literal

import optuna
from optuna.pruners import HyperbandPruner, SuccessiveHalvingPruner
from optuna.samplers import RandomSampler, TPESampler

from delemera.config.genes import CHOICES, LOGARITHMIC, Ranges
from delemera.config.search import SearchSettings
from delemera.evolution.individuals import Birth, Genome, Individual
from delemera.search.exploring import Exploration

_MOST_BIRTHS = 9
_REDUCTION = 3
_STRUCTURAL = ("depth", "blocks_per_level", "bottleneck_blocks", "layers_per_block")


def _suggest(trial: Any, ranges: Ranges) -> Genome:
    def value(gene: str, place: str = "") -> Any:
        if gene in CHOICES:
            return trial.suggest_categorical(gene, ranges[gene])
        if isinstance(ranges[gene][0], int):
            return trial.suggest_int(gene + place, *ranges[gene])
        return trial.suggest_float(gene, *ranges[gene], log=gene in LOGARITHMIC)

    def blocks(gene: str, place: str) -> list[int]:
        return [value("layers_per_block", f"{place}.{i}") for i in range(value(gene, place))]

    levels = range(value("depth"))
    return {
        "encoder": [blocks("blocks_per_level", f" encoder {level}") for level in levels],
        "bottleneck": blocks("bottleneck_blocks", " bottleneck"),
        "decoder": [blocks("blocks_per_level", f" decoder {level}") for level in levels],
        **{gene: value(gene) for gene in ranges if gene not in _STRUCTURAL},
    }


class OptunaSearch:
    def __init__(self, ranges: Ranges, seed: int, pruner: Literal["hyperband", "asha"]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._ranges = ranges
        sampler, pruning = {
            "hyperband": (TPESampler(seed=seed), HyperbandPruner(1, _MOST_BIRTHS, _REDUCTION)),
            "asha": (RandomSampler(seed=seed), SuccessiveHalvingPruner(1, _REDUCTION)),
        }[pruner]
        self._study = optuna.create_study(
            study_name=str(seed), direction="maximize", sampler=sampler, pruner=pruning
        )
        # Each birth's trial, and how many births that trial has had with it.
        self._trials: dict[int, tuple[Any, int]] = {}
        self._promoted: deque[Birth] = deque()

    def propose(self, number: int, rng: random.Random) -> Birth:
        if self._promoted:
            last = self._promoted.popleft()
            trial, count = self._trials[last.number]
            self._trials[number] = trial, count + 1
            return Birth(number, last.number, last.genome)
        self._trials[number] = (trial := self._study.ask()), 1
        return Birth(number, None, _suggest(trial, self._ranges))

    def observe(self, individual: Individual) -> None:
        trial, count = self._trials[individual.birth.number]
        trial.report(individual.fitness, count)
        if count == _MOST_BIRTHS:
            self._study.tell(trial, individual.fitness)
        elif trial.should_prune():
            self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            self._promoted.append(individual.birth)


class PipelineTpe:
    """TPE over a pipeline's choices, from the network and the founders that ours begins with."""

    def __init__(self, exploration: Exploration, network: Genome, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._options = exploration.options
        self._network = network
        # As many random trials as we have random births.
        sampler = TPESampler(seed=seed, n_startup_trials=SearchSettings().random_births)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._study.enqueue_trial(exploration.space().middle())
        self._study.enqueue_trial(exploration.plainest())
        self._trials: dict[int, Any] = {}

    def propose(self, number: int, rng: random.Random) -> Birth:
        trial = self._trials[number] = self._study.ask()
        genes = {
            gene: trial.suggest_categorical(gene, self._options[gene]) for gene in self._options
        }
        return Birth(number, None, self._network | genes)

    def observe(self, individual: Individual) -> None:
        self._study.tell(self._trials[individual.birth.number], individual.fitness)
