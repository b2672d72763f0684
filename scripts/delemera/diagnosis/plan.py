"""Which trainings the diagnosis needs, and their budgets."""

from delemera.core.files import Record
from delemera.core.provenance import digest
from delemera.diagnosis.genomes import fixed_genomes
from delemera.network.genome import Genome, stock_genome
from delemera.search.continuation import longer_budget
from delemera.search.fingerprint import search_settings

CONTROL_NAMES = ("fits_one_batch", "learns_planted_target", "no_skill_when_shuffled")
TRIAL_CODE = "delemera.diagnosis.tasks"
_QUICK, _QUICK_FACTOR = {"crop": 32, "steps_per_epoch": 150}, 4
# The stock network pads anything smaller to this.
_STOCK_CROP = 64


def trial_settings(config: Record) -> Record:
    """What makes the trials out of date. The margin and the confidence only judge them."""
    section, search = config["diagnose"], config["search"]
    return {
        **{key: section[key] for key in ("quick", "stock_steps", "most_chips")},
        "seed": search_settings(config)["seed"],
        "training": config["training"],
        "genomes": fixed_genomes(section["runs"], search["genes"]),
        "champion_factor": min(search["champion_factor"], _QUICK_FACTOR),
    }


def trial_count(config: Record) -> int:
    """The most that can run at once."""
    return len(config["variants"]) * max(config["diagnose"]["runs"], len(CONTROL_NAMES) + 2)


class Plan:
    """A trial is a record that, with the variant and the code, decides its outcome."""

    def __init__(self, settings: Record) -> None:
        self._settings, training = settings, settings["training"]
        # With one epoch, validation ground chooses nothing, and so is held out like test ground.
        steps = training["epochs"] * training["steps_per_epoch"]
        # The verdict's error rates were measured without frozen statistics.
        self._budget = training | {"epochs": 1, "steps_per_epoch": steps, "frozen_share": 0}
        if settings["quick"]:
            self._budget |= {key: min(self._budget[key], most) for key, most in _QUICK.items()}

    def _trial(self, role: str, genome: Genome, budget: Record, run: int = 0) -> Record:
        seed = int(digest([self._settings["seed"], role, run])[:8], 16)
        is_whole = role in ("champion", "stock") and not self._settings["quick"]
        most = None if is_whole else self._settings["most_chips"]
        return {"role": role, "genome": genome, "budget": budget, "seed": seed, "most_chips": most}

    def paired(self) -> list[Record]:
        genomes = enumerate(self._settings["genomes"])
        return [self._trial("paired", genome, self._budget, run) for run, genome in genomes]

    def quick_champion(self, genome: Genome) -> Record:
        budget = longer_budget(self._budget, self._settings["champion_factor"])
        return self._trial("champion", genome, budget)

    def controls(self, genome: Genome) -> dict[str, Record]:
        return {name: self._trial(name, genome, self._budget) for name in CONTROL_NAMES}

    def stock(self) -> Record | None:
        steps, crop = self._settings["stock_steps"], max(self._budget["crop"], _STOCK_CROP)
        budget = {"steps_per_epoch": steps, "crop": crop, "max_gflops": None, "validation_chips": 1}
        return self._trial("stock", stock_genome(), self._budget | budget) if steps else None
