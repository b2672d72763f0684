"""A search's jobs, with real trainings in this process and a clock that counts tasks."""

import logging
from dataclasses import replace

import pytest

import delemera
from delemera.cluster.tasks import Failure
from delemera.core.errors import DelemeraError
from delemera.evolution.journal import Journal
from delemera.search.births import EarlyStopping
from delemera.search.clock import Clock
from delemera.search.driver import SearchJob
from delemera.search.fingerprint import Method
from delemera.training.birth import variant_data
from delemera.training.champion import score_test_ground
from delemera.training.tasks import EVALUATE, Checkpoints, TrainingReport, ValidationScores
from tests.support.inline_workers import InlineWorkers
from tests.support.stages import TINY_GENES, TINY_TRAINING, settings
from tests.support.tasks import data_files


class Workers(InlineWorkers):
    """Each task takes a second. A training that ends at `pause_at` or later takes one step."""

    def __init__(self, count=1, longer=lambda order: order, pause_at=float("inf")):
        super().__init__(count)
        self.now, self.orders = 0, []
        self._longer, self._pause_at = longer, pause_at

    def run(self, task):
        self.now += 1
        order = task.argument
        if task.function == EVALUATE:
            path, is_up = order.checkpoints.path, self.now >= self._pause_at
            order = replace(order, checkpoints=Checkpoints(path, 0 if is_up else float("inf")))
            self.orders.append(order)
            if "/longer-" in path and isinstance(order := self._longer(order), Failure):
                return order
        return super().run(replace(task, argument=order))


@pytest.fixture
def job(small_project, tmp_path):
    def run(workers, deadline=None, folder="run", **search):
        search = {"births": 3, "champion_factor": 3, "genes": TINY_GENES} | search
        chosen = settings(
            search=search | {"pool": 2, "initial_population": 2}, training=TINY_TRAINING
        )
        (tmp_path / folder).mkdir(exist_ok=True)
        journal = Journal(tmp_path / folder / "journal.jsonl")
        clock = Clock(chosen.search, deadline, lambda: workers.now)
        method, data = Method.of(chosen, "global"), data_files(small_project)
        job = SearchJob("a", method, chosen.search, data, journal, clock, tmp_path / "status")
        return job.run(lambda: workers)

    return run


def test_a_search_over_many_deadlines_ends_with_the_unbroken_ones_model(job, tmp_path):
    unbroken, paused = job(Workers(), folder="unbroken"), set()
    for _ in range(3):
        assert not job(Workers(pause_at=2), deadline=2.45).is_final
        paused |= {path.name for path in (tmp_path / "run/paused").rglob("*.*")}
    assert {"1.safetensors", "longer-0.paused"} <= paused
    resumed = job(Workers())
    assert resumed.is_final
    assert [one.fitness for one in resumed.individuals] == [
        one.fitness for one in unbroken.individuals
    ]
    assert resumed.individuals[1].outcome.earlier_seconds > 0
    first, second = (
        one.champion.folder / "model/weights.safetensors" for one in (unbroken, resumed)
    )
    assert first.read_bytes() == second.read_bytes()
    assert list((tmp_path / "run/paused").iterdir()) == []


def test_births_go_on_beside_a_provisional_champion(job, monkeypatch):
    monkeypatch.setattr(Clock, "reserve_for", lambda clock, _: setattr(clock, "champion_start", 2))
    result = job(workers := Workers(2), deadline=22, births=100)
    kinds = ["/longer-" in order.checkpoints.path for order in workers.orders]
    assert kinds.count(True) == 1
    assert kinds.index(True) < 5 < len(kinds)
    assert result.champion.scores.test.skill is not None
    assert not result.is_final


def test_a_search_that_fills_its_job_goes_past_its_births_and_is_whole(job, monkeypatch):
    monkeypatch.setattr(Clock, "reserve_for", lambda clock, _: setattr(clock, "champion_start", 4))
    result = job(Workers(), deadline=16, births=2, fill=True)
    assert result.is_final
    assert result.budget == len(result.individuals) > 4


def test_each_free_worker_trains_the_champion_and_scores_a_part(job, small_project, caplog):
    with caplog.at_level(logging.INFO):
        champion = job(workers := Workers(2)).champion
    first, second = workers.orders[3:]
    assert second.genome["learning_rate"] == 2 * first.genome["learning_rate"]
    assert "longer, in 2 attempts: 0%" in caplog.text
    assert "calibrating and scoring" in caplog.text
    model = delemera.load_model(champion.folder / "model")
    assert model.genome == champion.individual.birth.genome
    data = variant_data(data_files(small_project), None)
    whole = score_test_ground(model.predictor, data, data.store.indices("test")).by_block
    assert vars(champion.scores.test) == pytest.approx(vars(whole.record("network")), rel=1e-5)
    assert vars(champion.scores.baselines["constant"]) == pytest.approx(
        vars(whole.record("constant"))
    )


@pytest.mark.parametrize("inherit", [True, False])
def test_a_champion_that_longer_training_ruins_keeps_its_births_network(job, inherit):
    ruined = Workers(longer=lambda _: Failure("diverged", ""))
    champion = job(ruined, births=1, inherit=inherit).champion
    assert champion.scores.training.validation.skill == champion.individual.fitness


def test_if_no_champion_can_be_trained_the_first_cause_is_given(job):
    with pytest.raises(DelemeraError, match=r"No champion survived(.|\n)*too large"):
        job(Workers(longer=lambda _: Failure("out_of_memory", "too large")), births=2)


def test_only_evolution_with_stop_hopeless_takes_looks(job):
    for search, looks in [({}, 2), ({"stop_hopeless": False}, 0), ({"strategy": "random"}, 0)]:
        search = {"stop_hopeless": True} | search
        (birth,) = job(Workers(), folder=str(len(str(search))), births=1, **search).individuals
        assert len(birth.outcome.details["looks"]) == looks


def test_the_bar_is_the_pools_weakest_less_the_largest_gain_of_its_kind():
    def report(fitness, looks, inherited=False, stopped="epoch_budget"):
        return TrainingReport(ValidationScores(fitness), [], stopped, inherited, 0, 0, 0, looks)

    early_stopping, nothing = EarlyStopping(pool=2), (-float("inf"),) * 2
    for fitness, looks in [(0.5, [0.2, 0.45]), (0.4, [0.3, 0.3]), (0.1, [0.1, 0.1])]:
        early_stopping.observe(report(fitness, looks))
    early_stopping.observe(report(0.0, [-9], stopped="hopeless"))
    assert early_stopping.bars(inherits=False) == nothing
    early_stopping.observe(report(0.2, [0.2, 0.2]))
    assert early_stopping.bars(inherits=False) == pytest.approx((0.4 - 0.3, 0.4 - 0.1))
    assert early_stopping.bars(inherits=True) == nothing


def test_time_is_kept_for_the_champion_and_for_saving():
    now = [0]
    clock = Clock(settings(search={"champion_factor": 9}).search, 7200, lambda: now[0])
    clock.reserve_for(birth_seconds=100)
    assert (clock.champion_start, clock.pause_at, clock.end) == (6960 - 1300, 6960, 7080)
    pauses = []
    for now[0] in (0, 5000, 5700):
        pauses.append(clock.next_pause())
    assert pauses == [0.75 * 7080 / 2, clock.champion_start, clock.pause_at]
