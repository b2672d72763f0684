"""Where each stage's files lie under the results folder."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


def _at(path: str) -> Callable[["Layout"], Path]:
    """Make a method that gives this path under the results folder."""
    return lambda layout: layout.root / path


def _named(pattern: str) -> Callable[["Layout", str], Path]:
    """Make a method that puts a site's, a scene's or a variant's name, or a suffix, in a path."""
    return lambda layout, name: layout.root / pattern.format(name)


@dataclass(frozen=True)
class Layout:
    """The paths under one results folder. Each is a method, as in `layout.errors(scene)`."""

    root: Path

    # By site.
    truth = _named("truth/{}.tif")
    water = _named("truth/water/{}.tif")
    # A small map of where the site has LiDAR.
    cover = _named("truth/cover/{}.tif")

    # By scene. The DSM in metres and its orthos, as named bands on the scene's grid.
    surface = _named("reprojected/dsm/{}.tif")
    # The DSM in metres on its own grid, or a placeholder if that is the scene's.
    own_pixels = _named("reprojected/own_grid/{}.tif")
    reprojected = _named("reprojected/{}.tif")
    aligned = _named("aligned/{}.tif")
    aligned_water = _named("aligned/water/{}.tif")
    errors = _named("errors/{}.tif")
    registered = _named("registered/{}.tif")

    # By variant.
    normalization = _named("normalized/{}.json")
    search = _named("search/{}")

    # By suffix.
    fold_table = _named("cross_validation.{}")
    accuracy = _named("accuracy.{}")

    pair_records = _at("pairs/records.json")
    loose_pairs = _at("pairs/loose.npz")
    scene_table = _at("scenes.csv")
    chips = _at("chips.zarr")
    chip_table = _at("chips.csv")
    chip_footprints = _at("chips.geojson")
    prediction_checks = _at("prediction_checks.json")
    block_sizes = _at("blocks.json")
    pair_groups = _at("pair_groups.json")

    preflight = _at("preflight/summary.json")
    diagnosis = _at("diagnosis")
    audit = _at("diagnosis/audit.json")
    trials = _at("diagnosis/trials.json")
    verdict = _at("verdict.json")
    cross_validation = _at("cross_validation")

    captions = _at("figures/captions.txt")
    # Copies for Snakemake's report. It cannot know beforehand which will be drawn.
    drawn_figures = _at(".drawn_figures")
    checksums = _at("inputs.csv")
    report = _at("report.html")
    before_upgrade = _at("before_upgrade")

    fix = _at("fix")
    fix_summary = _at("fix/summary.json")
    # In a mended project: its trainings beside the original's.
    comparison = _at("comparison")
    comparison_order = _at("comparison/order.json")
    gains = _at("comparison/gains.json")

    # In a project with no truth.
    ratings = _at("ratings")
    fused = _at("fused.tif")
    stack = _at("stack.json")

    def pairs(self) -> "Layout":
        """Give the layout under pairs/, where a pair that is split by ground has its rasters."""
        return Layout(self.root / "pairs")

    def fold(self, number: int) -> "FoldLayout":
        """Give the layout of one fold of the cross-validation."""
        return FoldLayout(self.root, self.cross_validation() / f"fold_{number}")

    def context(self, kind: str) -> Path:
        """Locate the store of one kind of context."""
        return context_of(self.chips(), kind)

    def table(self, name: str, suffix: str) -> Path:
        """Locate one of the report's tables."""
        return self.root / "tables" / f"{name}.{suffix}"

    def figure(self, name: str, suffix: str) -> Path:
        """Locate one of the report's figures."""
        return self.root / "figures" / f"{name}.{suffix}"

    def prediction(self, variant: str, scene: str) -> Path:
        """Locate a variant's predicted error for a scene."""
        return self.root / "predictions" / variant / f"{scene}.tif"

    def name_of(self, result: str | Path) -> str:
        """Give a result's path, relative to the results folder."""
        return os.path.relpath(result, self.root)

    def stamp(self, result: str | Path) -> Path:
        """Locate the record of what made a result, which is named as by `name_of`."""
        return self.root / "stamps" / f"{result}.stamp"


@dataclass(frozen=True)
class FoldLayout(Layout):
    """A fold shares the run's chips, and has its own fitted variants and searches."""

    folder: Path

    def normalization(self, variant: str) -> Path:
        """Locate the variant as it was fitted in this fold."""
        return Layout(self.folder).normalization(variant)

    def search(self, variant: str) -> Path:
        """Locate the variant's search in this fold."""
        return Layout(self.folder).search(variant)


def context_of(chips: Path, kind: str) -> Path:
    """Locate the store of one kind of context, which lies beside the chips."""
    return chips.with_suffix(f".{kind}.zarr")


def record_of(raster: Path) -> Path:
    """Locate the JSON record that a stage writes beside its raster."""
    return raster.with_suffix(".json")
