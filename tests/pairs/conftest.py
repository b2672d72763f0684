import csv

import pytest

from delemera.core.layout import Layout
from delemera.dataset.chips import cut_chips
from delemera.dataset.splits import Split
from delemera.dataset.store import ChipStore
from delemera.geodata.pairs.stage import gather_pairs
from delemera.inputs.scene_table import read_scene_table
from tests.support.stages import settings


class Pairs:
    """A table of ready-made pairs, taken through the stages without Snakemake."""

    def __init__(self, folder):
        self.folder, self.layout, self.rows = folder, Layout(folder / "results"), []

    def add(self, name, **cells):
        self.rows.append({"id": name, **cells})

    def table(self):
        with (path := self.folder / "scenes.csv").open("w", newline="") as stream:
            writer = csv.DictWriter(stream, sorted({key for row in self.rows for key in row}))
            writer.writeheader()
            writer.writerows(self.rows)
        return read_scene_table(path)

    def gather(self, size=16):
        found = gather_pairs(self.layout, self.table(), settings(chips={"size": size}))
        return {pair.id: pair for pair in found}

    def store(self, size=16, scenes=(), **config):
        chosen, pairs = settings(chips={"size": size}, **config), list(self.gather(size).values())
        cut_chips(self.layout, list(scenes), chosen.chips, Split.of(chosen), pairs)
        return ChipStore(self.layout.chips())


@pytest.fixture
def pairs(tmp_path):
    return Pairs(tmp_path)
