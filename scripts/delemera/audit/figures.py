"""The figures of a DSM's accuracy, and their record. docs/accuracy.md defines each."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from delemera.geodata.records import Placement, StageRecord
from delemera.geodata.statistics import ErrorStatistics


@dataclass(frozen=True)
class Figures:
    """The DSM minus the truth, in metres. `pixels` is a count, and `completeness` a share."""

    pixels: int = 0
    bias: float | None = None
    median: float | None = None
    nmad: float | None = None
    mae: float | None = None
    rmse: float | None = None
    le90: float | None = None
    completeness: float | None = None
    p95: float | None = None

    @classmethod
    def of(cls, errors: np.ndarray, completeness: float | None) -> Self:
        """Compute the figures of a sample of errors, which has no NaN."""
        if not errors.size:
            return cls(completeness=completeness)
        statistics = ErrorStatistics()
        statistics.add(errors)
        usual = statistics.record()
        known = errors.astype(np.float64)
        le90, p95 = np.quantile(np.abs(known), [0.9, 0.95]).round(5).tolist()
        return cls(
            pixels=known.size,
            bias=round(float(known.mean()), 5),
            median=usual.median,
            nmad=usual.nmad,
            mae=usual.mae,
            rmse=usual.rmse,
            le90=le90,
            completeness=completeness,
            p95=p95,
        )


@dataclass(frozen=True, kw_only=True)
class Accuracy(StageRecord):
    """One DSM's record. `delivered` is of the DSM as given, and the rest is after alignment.

    `variogram` has each distance in metres, and the spread of the errors' differences there. Only a
    `truth` of points or cells has a `placement`, and `places`: a sample of its metres east and
    north, each with the error there.
    """

    id: str
    dx: float | None = None
    dy: float | None = None
    dz: float | None = None
    pixel_size: float = 0.0
    whole: Figures = field(default_factory=Figures)
    groups: dict[str, dict[str, Figures]] = field(default_factory=dict)
    histogram_edges: list[float] = field(default_factory=list)
    histogram: list[float] = field(default_factory=list)
    variogram: list[tuple[float, float]] = field(default_factory=list)
    correlation_length: float | None = None
    delivered: Figures = field(default_factory=Figures)
    truth: str = "LiDAR"
    placement: Placement | None = None
    places: list[tuple[float, float, float]] = field(default_factory=list)

    def with_histogram(self, errors: np.ndarray) -> Self:
        """Add the share of these errors in each bin, out to 1.5 times the LE90."""
        reach = max(1.5 * (self.whole.le90 or 0), 0.01)
        counts, edges = np.histogram(errors, bins=81, range=(-reach, reach))
        return replace(
            self,
            histogram_edges=edges.astype(float).round(4).tolist(),
            histogram=(counts / errors.size).round(6).tolist(),
        )
