import random
from dataclasses import replace
from pathlib import Path

from delemera.evolution.individuals import Individual, Outcome
from delemera.evolution.journal import Journal
from delemera.search.births import InheritingSteadyState, inheriting
from delemera.training.birth import evaluate
from delemera.training.tasks import SavedNetwork, Training
from tests.support.tasks import GENOME, RESOURCES, task


def test_a_child_goes_on_from_its_parent_or_says_that_it_could_not(small_project, tmp_path):
    weights = str(tmp_path / "0.safetensors")
    parent = evaluate(replace(task(small_project), leave=weights), RESOURCES)
    idle = task(small_project, {"learning_rate": 1e-9, "growth": 8}, steps_per_epoch=1)
    idle = replace(idle, parent=SavedNetwork(GENOME, weights))
    child = evaluate(idle, RESOURCES)
    assert child.inherited
    assert (
        abs(child.validation.skill - parent.validation.skill) < 0.03 < 0.2 < parent.validation.skill
    )
    Path(weights).unlink()
    orphan = evaluate(idle, RESOURCES)
    assert not orphan.inherited
    assert orphan.validation.skill < 0.05


def test_weights_are_kept_while_a_child_or_the_pool_needs_them_and_few_others(tmp_path):
    class Space:
        sample = mutate = staticmethod(lambda *_: {})

    journal, rng, running = Journal(tmp_path / "journal"), random.Random(0), []
    strategy = InheritingSteadyState(Space(), 4, 4, [], journal=journal)
    (tmp_path / "weights").mkdir()
    for number in range(400):
        journal.add_birth(birth := strategy.propose(number, rng))
        running.append(birth)
        if len(running) > 6:
            order = inheriting(
                Training(None, {}, None, 0), done := running.pop(rng.randrange(7)), journal
            )
            assert order.parent is None or Path(order.parent.weights).exists()
            Path(order.leave).touch()
            journal.add_individual(one := Individual(done, Outcome("ok", rng.random())))
            strategy.observe(one)
    kept = {int(path.stem) for path in (tmp_path / "weights").iterdir()}
    assert {member.birth.number for member in strategy.pool} <= kept
    assert len(kept) < 25
