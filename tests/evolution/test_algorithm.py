"""Algorithm 1 on simulated workers, whose clock makes waiting exact and tests quick."""

import heapq
import json
import random
from types import SimpleNamespace

import pytest

from delemera.core.errors import DelemeraError
from delemera.evolution import journal as journal_module
from delemera.evolution.algorithm import GridSearch, RandomSearch, SteadyState, evolve
from delemera.evolution.individuals import Birth, Individual, Outcome
from delemera.evolution.journal import Journal


class Line:
    def sample(self, rng):
        return {"x": rng.random()}

    def mutate(self, parent, rng):
        return {"x": parent["x"] + rng.gauss(0, 0.3)}


class Simulation:
    """Workers and watcher in one. Fitness is x, and every seventh birth fails."""

    def __init__(self, count, drain_at=float("inf"), abandon_at=float("inf")):
        self.count, self.now, self.running, self.starts = count, 0.0, [], []
        self.drain_at, self.abandon_at = drain_at, abandon_at

    busy = property(lambda self: len(self.running))
    idle = property(lambda self: self.count - len(self.running))

    def start(self, birth):
        end = self.now + random.Random(birth.number).choice([1.0, 2.3, 19.7])
        status, fitness = ("diverged", None) if birth.number % 7 == 3 else ("ok", birth.genome["x"])
        outcome = Outcome(status, fitness, started=self.now, finished=end)
        heapq.heappush(self.running, (end, birth.number, Individual(birth, outcome)))
        self.starts.append(birth.number)

    def wait(self):
        self.now, _, individual = heapq.heappop(self.running)
        return individual

    def notice(self, individual):
        pass

    def is_time_to_drain(self):
        return self.now >= self.drain_at

    def is_time_to_abandon(self):
        return self.now >= self.abandon_at


def run(path, simulation, births, strategy=None, seed=0):
    journal = Journal(path)
    strategy = strategy or SteadyState(Line(), 5, 5)
    list(evolve(strategy, simulation, journal, simulation, births, seed))
    return journal.evaluated(births)


def lineage(individuals):
    return [(one.birth, one.outcome.fitness) for one in individuals]


def individual(number, fitness):
    return Individual(Birth(number, None, {"x": fitness}), Outcome("ok", fitness))


@pytest.mark.parametrize("workers", [1, 4, 9, 100])
def test_the_count_is_exact_and_no_worker_waits(tmp_path, workers):
    done = run(tmp_path / "j", Simulation(workers), 60)
    assert sorted(one.birth.number for one in done) == list(range(60))
    last_start = max(one.outcome.started for one in done)
    worked = sum(min(one.outcome.finished, last_start) - one.outcome.started for one in done)
    assert worked == pytest.approx(min(workers, 60) * last_start)


def test_parents_are_viable_finished_and_in_the_pool(tmp_path):
    done = run(tmp_path / "j", Simulation(3), 80)
    children = [one for one in done if one.birth.parent is not None]
    assert len(children) == 75
    for child in children:
        earlier = [o for o in done if o.is_viable and o.outcome.finished <= child.outcome.started]
        strictly = [o for o in earlier if o.outcome.finished < child.outcome.started]
        (parent,) = [one for one in earlier if one.birth.number == child.birth.parent]
        assert sum(one.fitness > parent.fitness for one in strictly) < 5


def test_a_newcomer_replaces_the_weakest_only_if_fitter():
    strategy = SteadyState(Line(), 2, 2)
    for number, fitness in enumerate([0.5, 0.2, 0.1, 0.2, 0.3]):
        strategy.observe(individual(number, fitness))
        assert number not in (2, 3) or [one.birth.number for one in strategy.pool] == [0, 1]
    assert [one.birth.number for one in strategy.pool] == [0, 4]
    parents = [strategy.propose(9, random.Random(seed)).parent for seed in range(2000)]
    assert parents.count(0) / 2000 == pytest.approx(3 / 4, abs=0.03)


def test_evolution_climbs_where_random_search_cannot(tmp_path):
    evolved = run(tmp_path / "a", Simulation(2), 100)
    drawn = run(tmp_path / "b", Simulation(2), 100, RandomSearch(Line()))
    assert (
        max(o.fitness for o in evolved if o.is_viable)
        > 2
        > max(o.fitness for o in drawn if o.is_viable)
    )
    assert all(one.birth.parent is None for one in drawn)


def test_a_grid_tries_each_genome_once(tmp_path):
    done = run(tmp_path / "j", Simulation(3), 12, GridSearch([{"x": x} for x in range(12)], 0))
    assert sorted(one.birth.genome["x"] for one in done) == list(range(12))


def test_a_raised_budget_continues_as_if_it_had_been_the_first(tmp_path):
    whole = lineage(run(tmp_path / "whole", Simulation(1), 30))
    run(tmp_path / "j", Simulation(1), 11)
    assert lineage(run(tmp_path / "j", second := Simulation(1), 30)) == whole
    assert second.starts == list(range(11, 30))
    assert lineage(run(tmp_path / "other", Simulation(1), 30, seed=1)) != whole


def test_draining_finishes_what_runs_and_starts_nothing(tmp_path):
    done = run(tmp_path / "j", simulation := Simulation(4, drain_at=10), 500)
    assert len(done) == len(simulation.starts) < 500
    assert max(o.outcome.started for o in done) < 10 < max(o.outcome.finished for o in done)


def test_unfinished_births_are_resubmitted_with_their_genomes(tmp_path):
    finished = run(tmp_path / "j", Simulation(4, abandon_at=10), 40)
    born = Journal(tmp_path / "j").born
    assert len(born) > len(finished)
    done = run(tmp_path / "j", second := Simulation(4), 40)
    assert sorted(second.starts + [one.birth.number for one in finished]) == list(range(40))
    assert all(one.birth == born.get(one.birth.number, one.birth) for one in done)


@pytest.mark.parametrize("cut", [1, 2, 40])
def test_a_torn_last_line_is_tolerated(tmp_path, cut):
    path = tmp_path / "j"
    run(path, Simulation(1), 6)
    path.write_bytes(path.read_bytes()[:-cut])
    run(path, second := Simulation(1), 8)
    assert second.starts == ([6, 7] if cut == 1 else [5, 6, 7])
    entries = map(json.loads, path.read_text().splitlines())
    assert [entry["birth"] for entry in entries if entry["event"] == "evaluated"] == list(range(8))


def test_damage_elsewhere_is_named_and_nothing_is_cut(tmp_path):
    run(path := tmp_path / "j", Simulation(1), 3)
    path.write_text(damaged := path.read_text().replace('"evaluated"', "", 1))
    with pytest.raises(DelemeraError, match="line 2 is damaged"):
        Journal(path)
    assert path.read_text() == damaged


def test_the_pool_holds_the_fittest_so_far():
    rng, strategy, seen = random.Random(0), SteadyState(Line(), 7, 7), []
    for number in range(200):
        seen.append(rng.randrange(60))
        strategy.observe(individual(number, seen[-1]))
        assert sorted(one.fitness for one in strategy.pool) == sorted(seen)[-7:]


def test_a_burst_of_births_is_written_at_once_and_synced_once_a_second(tmp_path, monkeypatch):
    journal, clock, synced = Journal(tmp_path / "journal"), SimpleNamespace(), []
    monkeypatch.setattr(journal_module, "time", clock)
    monkeypatch.setattr(journal_module.os, "fsync", lambda _: synced.append(clock.monotonic()))
    for number, now in enumerate([5.0, 5.1, 5.9, 6.0, 60.0]):
        clock.monotonic = lambda now=now: now
        journal.add_individual(individual(number, 0.5))
        assert len(Journal(journal.path).evaluated(9)) == number + 1
    assert synced == [5.0, 6.0, 60.0]
