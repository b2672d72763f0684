"""One fixed network, trained on some of a table's sites and saved as a model."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from benchmarks.commands import workflow
from benchmarks.searching.fixed import FIXED
from delemera.config.dataset import HoldOut, SplitShares
from delemera.config.search import Budget
from delemera.config.variants import ClaheSettings, Variant
from delemera.core.layout import Layout
from delemera.core.records import as_json
from delemera.dataset.normalize import fit
from delemera.dataset.splits import Split
from delemera.dataset.store import ChipStore
from delemera.dataset.variant_code import VariantCode
from delemera.model.folder import save_model
from delemera.model.predictor import Predictor
from delemera.network.genes import Genome
from delemera.training.champion import describe
from delemera.training.data import DataSource, VariantData
from delemera.training.ranks import Ranks
from delemera.training.tasks import DataFiles, Training
from delemera.training.trainer import train

VARIANTS = {
    "global": Variant("global"),
    "local": Variant("local", "local"),
    "others": Variant("others", "local", inputs=("dsm", "left", "right", "others")),
}
# The scene tables in the data's folder, with their sites and the variants that they can train.
TABLES = {
    "sgm": (("san_fernando", "explorer"), ("global", "local", "others")),
    "fused": (("san_fernando", "explorer", "mp1"), ("local",)),
}


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--tflop", type=float, default=6.5)
    return parser


def prepare(data: Path, work: Path, table: str) -> None:
    """Runs the workflow as far as the chips and their context, unless they are there."""
    names = TABLES[table][1]
    if not Layout(work / table / "results").normalization(names[-1]).exists():
        variants = [as_json(VARIANTS[name]) for name in names]
        config = {"scenes": str(data / f"{table}.csv"), "chips": {"size": 64}, "variants": variants}
        workflow(work / table, config, "--", "normalize")


@dataclass(frozen=True)
class Setup:
    """It never sees the site `away`. On the others it has the usual three splits."""

    table: str
    variant: str
    away: str

    @property
    def name(self) -> str:
        return f"{self.table}-{self.variant}-without-{self.away}"

    def source(self, work: Path, seed: int, buffer: float = 0) -> DataSource:
        variant = VARIANTS[self.variant]
        path = Layout(work / self.table / "results").chips()
        split = Split(SplitShares(), seed, buffer=buffer, left_out=HoldOut(sites=(self.away,)))
        store = ChipStore(path, split, variant.context)
        return DataSource(path, fit(store, variant, ClaheSettings(), VariantCode.of(variant)), work)

    def model(self, work: Path, seed: int, tflop: float) -> Path:
        return work / "models" / f"{self.name}-{seed}-{tflop:g}"


def trained(
    data: VariantData, seed: int, tflop: float, genome: Genome = FIXED, crop: int = 16
) -> Predictor:
    budget = Budget(crop, steps_per_epoch=10**9, max_gflops=1000 * tflop, validation_chips=1)
    return train(Training(DataFiles("", ""), genome, budget, seed), data, Ranks()).predictor


def save(predictor: Predictor, data: VariantData, folder: Path) -> None:
    description = describe(FIXED, predictor, data)
    save_model(folder, description, predictor.network, data.source.code_folder)
