"""Where each stage's files lie under the results folder."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    root: Path

    def truth(self, site: str) -> Path:
        return self.root / "truth" / f"{site}.tif"

    def water(self, site: str) -> Path:
        return self.root / "truth" / "water" / f"{site}.tif"

    def cover(self, site: str) -> Path:
        """A small map of where the site has LiDAR."""
        return self.root / "truth" / "cover" / f"{site}.tif"

    def surface(self, scene: str) -> Path:
        """The DSM in metres and its orthos, as named bands on the scene's grid."""
        return self.root / "reprojected" / "dsm" / f"{scene}.tif"

    def own_pixels(self, scene: str) -> Path:
        """The DSM in metres on its own grid, or a placeholder if that is the scene's."""
        return self.root / "reprojected" / "own_grid" / f"{scene}.tif"

    def reprojected(self, scene: str) -> Path:
        return self.root / "reprojected" / f"{scene}.tif"

    def aligned(self, scene: str) -> Path:
        return self.root / "aligned" / f"{scene}.tif"

    def aligned_water(self, scene: str) -> Path:
        return self.root / "aligned" / "water" / f"{scene}.tif"

    def errors(self, scene: str) -> Path:
        return self.root / "errors" / f"{scene}.tif"

    def pairs(self) -> "Layout":
        """Ready-made pairs. Those that are split by ground have a scene's rasters in here."""
        return Layout(self.root / "pairs")

    def pair_records(self) -> Path:
        return self.pairs().root / "records.json"

    def loose_pairs(self) -> Path:
        return self.pairs().root / "loose.npz"

    def scene_table(self) -> Path:
        return self.root / "scenes.csv"

    def chips(self) -> Path:
        return self.root / "chips.zarr"

    def context(self, kind: str) -> Path:
        return context_of(self.chips(), kind)

    def chip_table(self) -> Path:
        return self.root / "chips.csv"

    def chip_footprints(self) -> Path:
        return self.root / "chips.geojson"

    def prediction_checks(self) -> Path:
        return self.root / "prediction_checks.json"

    def block_sizes(self) -> Path:
        return self.root / "blocks.json"

    def pair_groups(self) -> Path:
        return self.root / "pair_groups.json"

    def normalization(self, variant: str) -> Path:
        return self.root / "normalized" / f"{variant}.json"

    def search(self, variant: str) -> Path:
        return self.root / "search" / variant

    def diagnosis(self) -> Path:
        return self.root / "diagnosis"

    def audit(self) -> Path:
        return self.diagnosis() / "audit.json"

    def trials(self) -> Path:
        return self.diagnosis() / "trials.json"

    def preflight(self) -> Path:
        return self.root / "preflight" / "summary.json"

    def verdict(self) -> Path:
        return self.root / "verdict.json"

    def cross_validation(self) -> Path:
        return self.root / "cross_validation"

    def fold(self, number: int) -> "FoldLayout":
        return FoldLayout(self.root, self.cross_validation() / f"fold_{number}")

    def fold_table(self, suffix: str) -> Path:
        return self.root / f"cross_validation.{suffix}"

    def captions(self) -> Path:
        return self.root / "figures" / "captions.txt"

    def drawn_figures(self) -> Path:
        """Copies for Snakemake's report. It cannot know beforehand which will be drawn."""
        return self.root / ".drawn_figures"

    def table(self, name: str, suffix: str) -> Path:
        return self.root / "tables" / f"{name}.{suffix}"

    def figure(self, name: str, suffix: str) -> Path:
        return self.root / "figures" / f"{name}.{suffix}"

    def checksums(self) -> Path:
        return self.root / "inputs.csv"

    def report(self) -> Path:
        return self.root / "report.html"

    def fix(self) -> Path:
        return self.root / "fix"

    def fix_summary(self) -> Path:
        return self.fix() / "summary.json"

    def comparison(self) -> Path:
        """In a mended project: its trainings beside the original's."""
        return self.root / "comparison"

    def comparison_order(self) -> Path:
        return self.comparison() / "order.json"

    def gains(self) -> Path:
        return self.comparison() / "gains.json"

    def prediction(self, variant: str, scene: str) -> Path:
        return self.root / "predictions" / variant / f"{scene}.tif"

    def ratings(self) -> Path:
        """In a project with no truth."""
        return self.root / "ratings"

    def fused(self) -> Path:
        return self.root / "fused.tif"

    def registered(self, scene: str) -> Path:
        return self.root / "registered" / f"{scene}.tif"

    def accuracy(self, suffix: str) -> Path:
        return self.root / f"accuracy.{suffix}"

    def stack(self) -> Path:
        return self.root / "stack.json"

    def name_of(self, result: str | Path) -> str:
        return os.path.relpath(result, self.root)

    def stamp(self, result: str | Path) -> Path:
        """What made a result, which is named from the results folder."""
        return self.root / "stamps" / f"{result}.stamp"

    def before_upgrade(self) -> Path:
        return self.root / "before_upgrade"


@dataclass(frozen=True)
class FoldLayout(Layout):
    """A fold shares the run's chips, and has its own fitted variants and searches."""

    folder: Path

    def normalization(self, variant: str) -> Path:
        return Layout(self.folder).normalization(variant)

    def search(self, variant: str) -> Path:
        return Layout(self.folder).search(variant)


def context_of(chips: Path, kind: str) -> Path:
    """The store of one kind of context, which lies beside the chips."""
    return chips.with_suffix(f".{kind}.zarr")


def record_of(raster: Path) -> Path:
    """The JSON record that a stage writes beside its raster."""
    return raster.with_suffix(".json")
