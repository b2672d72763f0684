"""What decides a birth's score. Births, workers and time are not part of it."""

from importlib.metadata import version

from delemera.config.genes import gene_ranges
from delemera.core.files import Record
from delemera.core.provenance import code_digest

_SCORING_CODE = (
    "delemera.training.evaluate",
    "delemera.evolution.algorithm",
    "delemera.evolution.baselines",
)
_FEWEST_RANDOM_BIRTHS = 8
CHAMPION_CODE = ("delemera.training.champion", "delemera.search.continuation")


def initial_population(search: Record) -> int:
    return int(search["initial_population"] or max(search["pool"], _FEWEST_RANDOM_BIRTHS))


def search_settings(config: Record) -> Record:
    """The settings that the chosen strategy uses."""
    search = config["search"]
    seed = config["seed"] if search["seed"] is None else search["seed"]
    settings = {"strategy": search["strategy"], "seed": seed, "training": config["training"]}
    if search["strategy"] == "grid":
        return settings | {"grid": search["grid"]}
    settings["genes"] = gene_ranges(search["preset"], search["genes"])
    if search["strategy"] == "evolution":
        settings |= {"pool": search["pool"], "initial_population": initial_population(search)}
        settings["inherit"] = search["inherit"]
    return settings


def scoring_conditions(config: Record, fitted: Record) -> Record:
    return {
        **search_settings(config),
        "data": fitted,
        "code": code_digest(*_SCORING_CODE),
        "torch": ".".join(version("torch").split(".")[:2]),
    }
