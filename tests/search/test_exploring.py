"""A search whose genes include the pipeline's choices."""

import random
from dataclasses import replace

import numpy as np
import pytest
import yaml

import delemera
from delemera.cluster.tasks import Failure
from delemera.config.loading import as_pasted
from delemera.core.errors import DelemeraError
from delemera.dataset.store import ChipStore
from delemera.evolution.journal import Journal
from delemera.search.births import make_strategy
from delemera.search.clock import Clock
from delemera.search.driver import SearchJob
from delemera.search.exploring import Exploration, pool_shares
from delemera.search.fingerprint import Method
from delemera.training.birth import evaluate, run_training, variant_data
from delemera.training.tasks import Yardstick
from tests.support.files import stereo_like, town, write_tif
from tests.support.inline_workers import InlineWorkers
from tests.support.stages import TINY_GENES, Stages, settings
from tests.support.tasks import RESOURCES, data_files, task

STEPS = """
def erase(bands):
    return {name: 0 * values for name, values in bands.items()}

def add_copy(bands, factor):
    return bands | {"copy": factor * bands["dsm"]}

def needs_copy(bands):
    return bands | {"copy": bands["copy"] + 1}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Stages(tmp_path_factory.mktemp("exploring")).small_project()
    code = project.folder / "steps.py"
    code.write_text(STEPS)
    evolving = {"use": f"{code}:add_copy", "genes": {"factor": [1, 5]}}
    steps = [evolving, f"{code}:needs_copy", f"{code}:erase"]
    variant = {
        "name": "mine",
        "normalize": "clahe",
        "steps": steps,
        "explore": ["steps", "normalize"],
    }
    project.fit("local")
    search = {"births": 7, "pool": 2, "initial_population": 4, "champion_factor": 1}
    project.settings = settings(
        variants=[variant], search=search | {"genes": TINY_GENES}, training={"steps_per_epoch": 40}
    )
    fitted = project.fit(variant)
    project.exploration = Exploration(project.settings.variants[0], project.settings.clahe, fitted)
    return project


def test_the_harmful_step_is_dropped_and_the_model_carries_the_winner(project, tmp_path):
    chosen = project.settings
    exploration = project.exploration
    journal = Journal(tmp_path / "journal.jsonl")
    method = Method.of(chosen, "mine")
    clock = Clock(chosen.search, None)
    data = data_files(project, "mine")
    job = SearchJob("a", method, chosen.search, data, journal, clock, tmp_path / "s", exploration)
    workers = InlineWorkers()
    result = job.run(lambda: workers)
    first = result.individuals[0]
    assert exploration.explored(first.birth.genome).in_words() == "kept your own pipeline"
    assert first.fitness < 0.03 < 0.1 < result.champion.individual.fitness
    genome = result.champion.individual.birth.genome
    (erase,) = [choice for choice in exploration.explored(genome).went if "erase" in choice]
    shares = pool_shares(result.individuals, 2, exploration)[erase]
    assert (shares[0], shares[-1]) == (1, 0)

    model = delemera.load_model(result.champion.folder / "model", trust_code=True)
    winner = exploration.pipeline(genome).variant
    assert [step.code.use for step in model.fitted.steps] == [step.use for step in winner.steps]
    assert model.fitted.normalize == winner.normalize
    assert settings(**yaml.safe_load(as_pasted(winner))).variants == (winner,)


def test_a_steps_gene_reaches_the_step_and_a_broken_chain_is_only_unfit(project):
    exploration = project.exploration
    own = data_files(project, "mine")
    genome = exploration.space().middle() | {"data.step.1.factor": 5, "data.step.3": False}
    preprocessing = variant_data(exploration.data_files(own, genome), None).preprocessing
    bands = {"dsm": np.ones((2, 2), "f4")}
    assert preprocessing.user_steps[0](bands)["copy"].max() == 5
    broken = exploration.data_files(own, genome | {"data.step.1": False})
    outcome = evaluate(replace(task(project), data=broken), RESOURCES)
    assert isinstance(outcome, Failure)
    assert (outcome.status, "needs_copy" in outcome.error) == ("unfit", True)


def test_no_pipeline_is_born_twice_even_after_a_resume(project, tmp_path):
    journal = Journal(tmp_path / "journal.jsonl")
    method = replace(Method.of(project.settings, "mine"), initial_population=99)
    for number in range(20):
        strategy, _ = make_strategy(method, 20, journal, project.exploration)
        journal.add_birth(strategy.propose(number, random.Random(0)))
    genomes = [
        (project.exploration.pipeline(birth.genome).variant, birth.genome["learning_rate"])
        for birth in journal.born.values()
    ]
    assert all(genomes.count(genome) == 1 for genome in genomes)


def test_pipelines_are_validated_on_the_same_dry_pixels(stages):
    truth = town(200)
    is_wet = np.indices(truth.shape)[1] % 8 == 0
    stages.grid(write_tif(stages.folder / "truth.tif", truth))
    dsm = write_tif(stages.folder / "a.tif", stereo_like(truth) + 30 * is_wet.astype("f4"))
    stages.errors(dsm, water=write_tif(stages.folder / "w.tif", is_wet.astype("u1")), max_shift=3)
    stages.chips("a", size=32)
    stages.fit("global")
    order = task(stages, {"learning_rate": 0.0}, epochs=1, steps_per_epoch=1)
    store = ChipStore(stages.layout.chips())
    chips = list(store.chips(store.indices("validation")))
    errors = np.concatenate([np.abs(c.error[c.counted & ~c.water]) for c in chips])
    report = evaluate(replace(order, yardstick=Yardstick(0.5, is_dry=True)), RESOURCES)
    assert report.validation.iou_always_yes == pytest.approx(np.mean(errors[errors >= 0] > 1))


def test_the_first_birth_is_the_middle_network_unless_it_is_the_papers(tmp_path):
    def first(**search):
        method = Method.of(settings(search=search), "global")
        strategy, _ = make_strategy(method, 9, Journal(tmp_path / "journal"))
        return strategy.propose(0, random.Random(1)).genome

    middle = {"encoder": [[2], [2]], "growth": 6, "first_filters": 12, "optimizer": "adamw"}
    assert middle.items() <= first().items()
    assert not middle.items() <= first(begin_in_middle=False).items()


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ({"target": "class", "explore": ["target"]}, "cannot be compared"),
        ({"target": "surface", "start": "base", "explore": "normalize"}, "suit one `normalize`"),
        ({"strategy": "grid", "explore": ["steps"]}, "`grid` cannot"),
        ({"checkpoint": "a.pt"}, r"unknown key `variants\.0\.checkpoint`; the keys there are"),
    ],
)
def test_what_cannot_be_explored_is_refused(variant, cause):
    with pytest.raises(DelemeraError, match=cause):
        settings(variants=[{"name": "mine", **variant}])


def test_both_families_are_born_and_train_when_the_network_is_explored(project, tmp_path):
    chosen = settings(variants=[{"name": "either", "normalize": "local", "explore": ["network"]}])
    fitted = project.fit({"name": "either", "normalize": "local"})
    exploration = Exploration(chosen.variants[0], chosen.clahe, fitted)
    journal = Journal(tmp_path / "journal.jsonl")
    families = set()
    for number in range(2):
        strategy, _ = make_strategy(Method.of(chosen, "either"), 2, journal, exploration)
        journal.add_birth(birth := strategy.propose(number, random.Random(0)))
        data = exploration.data_files(data_files(project, "either"), birth.genome)
        trained = run_training(replace(task(project), data=data, genome=birth.genome), RESOURCES)
        assert trained.report.validation.skill > 0.05
        families.add(type(trained.predictor.network).__name__)
    assert families == {"Tiramisu", "UNet"}
