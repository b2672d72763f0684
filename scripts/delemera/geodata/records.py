"""The JSON records beside a site's and a scene's rasters. docs/stages.md explains the fields.

Per-scene jobs read these, so they are parsed without a validation library. So do jobs on a
cluster's launch node, where GDAL is not loaded.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Self, TypeVar, cast

from delemera.core.files import Record, read_record
from delemera.core.layout import Layout, record_of
from delemera.inputs.units import metres_in

T = TypeVar("T")


def _from_json(kind: type[T], content: Record) -> T:
    """Build a record from JSON. A field that an earlier release did not write takes its default."""
    assert is_dataclass(kind)
    values = {}
    for part in fields(kind):
        if part.name in content:
            value = content[part.name]
            is_nested = isinstance(part.type, type) and is_dataclass(part.type)
            values[part.name] = _from_json(cast(type, part.type), value) if is_nested else value
    return kind(**values)


@dataclass(frozen=True)
class GridRecord:
    """A grid as JSON holds it."""

    crs: str = ""
    transform: Sequence[float] = ()
    size: Sequence[int] = ()


@dataclass(frozen=True)
class Statistics:
    """Of a height difference, in metres. With no pixels, the rest are NaN and are not stored."""

    pixels: int = 0
    completeness: float = math.nan
    median: float = math.nan
    nmad: float = math.nan
    rmse: float = math.nan
    mae: float = math.nan
    within_1m: float = math.nan

    def known(self) -> dict[str, float]:
        """Give the figures that are not NaN, by name."""
        return {name: value for name, value in vars(self).items() if not math.isnan(value)}


@dataclass(frozen=True, kw_only=True)
class StageRecord:
    """A stage's outcome. `status` is `skipped` if an input is unusable, and `reason` says why."""

    status: str = "ok"
    reason: str = ""
    warnings: list[str] = field(default_factory=list)

    @property
    def is_skipped(self) -> bool:
        return self.status == "skipped"

    @classmethod
    def beside(cls, raster: Path) -> Self:
        """Read the record that lies beside a stage's raster."""
        return _from_json(cls, read_record(record_of(raster)))

    def stored(self) -> Record:
        """Give the fields to write as JSON."""
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class _Heights:
    """How a file's heights were read."""

    crs: str = ""
    z_unit: str = "m"
    z_unit_source: str = ""
    vertical_datum: str | None = None
    valid_share: float = 0.0

    @property
    def metres_per_unit(self) -> float:
        return metres_in(self.z_unit) or 1.0


@dataclass(frozen=True, kw_only=True)
class TruthRecord(_Heights, StageRecord):
    """truth/{site}.json. Only clouds have points, and only rasters have untagged voids."""

    site: str = ""
    tiles: int = 0
    cell_size: float = 0.0
    points: int | None = None
    dropped_points: dict[str, int] | None = None
    points_per_m2: float | None = None
    untagged_voids: int | None = None

    def stored(self) -> Record:
        """Give the fields to write: those that apply to this kind of truth."""
        content = asdict(self)
        if self.is_skipped:
            return {name: content[name] for name in ("status", "reason", "warnings", "site")}
        optional = ("points", "dropped_points", "points_per_m2", "untagged_voids")
        return {k: value for k, value in content.items() if value is not None or k not in optional}


@dataclass(frozen=True, kw_only=True)
class DsmRecord(_Heights):
    """How a DSM was read. `grid` is its own, as it was given."""

    path: str = ""
    grid: GridRecord = field(default_factory=GridRecord)
    untagged_voids: int = 0
    untagged_values: Sequence[str] = ()
    height_range: Sequence[float] | None = None


@dataclass(frozen=True)
class Uncertainty:
    """One standard error of each measure, in its unit. None for what was not measured."""

    shift: float | None = None
    dx: float | None = None
    dy: float | None = None
    tilt_east: float | None = None
    tilt_north: float | None = None
    rotation: float | None = None
    height_scale: float | None = None
    labels: float | None = None


@dataclass(frozen=True)
class Placement:
    """The metres that a DSM lies east of, north of and above its control.

    The true shift and level are within their uncertainties nine times in ten. With no
    `shift_uncertainty`, the control determines no shift, and dx and dy are 0.
    """

    dx: float
    dy: float
    dz: float
    shift_uncertainty: float | None
    level_uncertainty: float | None
    points: int


@dataclass(frozen=True)
class Measured:
    """A fitted value, and its standard error in the same unit."""

    value: float
    standard_error: float

    def errors_from(self, expected: float) -> float:
        """Count the standard errors between this value and another."""
        return abs(self.value - expected) / max(self.standard_error, 1e-9)


@dataclass(frozen=True, kw_only=True)
class _Reprojection:
    """The fields that the reproject stage fills."""

    dsm: DsmRecord = field(default_factory=DsmRecord)
    truth_z_unit: str = "m"
    truth_z_unit_source: str = ""
    orthos: Sequence[str] = ()
    bands: Sequence[str] = ()
    pixel_size: Sequence[float] = ()
    overlap_pixels: int = 0
    datum_offsets: list[list[float]] | None = None


@dataclass(frozen=True, kw_only=True)
class _Alignment:
    """The fields that the align stage fills. Tilts are in m/km, and the rotation in degrees."""

    trains: bool = False
    dx: float = 0.0
    dy: float = 0.0
    dz: float = 0.0
    shift_source: str | None = None
    far_shift: Sequence[float] | None = None
    tilt_east: float | None = None
    tilt_north: float | None = None
    rotation: float | None = None
    height_scale: float | None = None
    uncertainty: Uncertainty = field(default_factory=Uncertainty)
    removed: Sequence[str] = ()
    centre: Sequence[float] = ()
    cost_ratio: float | None = None
    truth_coarseness: float = 1.0
    excluded_share: float = 0.0
    water_inverted: bool = False
    before: Statistics = field(default_factory=Statistics)
    after: Statistics = field(default_factory=Statistics)


@dataclass(frozen=True, kw_only=True)
class SceneRecord(_Alignment, _Reprojection, StageRecord):
    """All that is known of a scene. Each stage adds its fields, and stores those filled so far."""

    id: str
    site: str
    statistics: Statistics = field(default_factory=Statistics)

    @classmethod
    def read(cls, layout: Layout, scene: str) -> Self:
        """Read a scene's record as the last of its stages left it."""
        return cls.beside(layout.errors(scene))

    def stored(self) -> Record:
        """Give the fields to write: those of the stages that have run."""
        content = asdict(self)
        for name in ("before", "after", "statistics"):
            content[name] = getattr(self, name).known()
        unfilled = set()
        if not self.pixel_size:
            unfilled |= {part.name for part in fields(_Reprojection)}
        if not self.centre:
            unfilled |= {part.name for part in fields(_Alignment)}
        if not self.statistics.pixels:
            unfilled.add("statistics")
        if self.is_skipped:
            unfilled -= {"dx", "dy", "dz"}
        return {name: value for name, value in content.items() if name not in unfilled}

    @property
    def pixel(self) -> float:
        """The longer side of a pixel, in metres."""
        return max(self.pixel_size)

    def measured(self, name: str) -> Measured | None:
        """Give a tilt, the rotation or the height scale by its field's name, if it was fitted."""
        value = getattr(self, name)
        error = getattr(self.uncertainty, name)
        return None if value is None or error is None else Measured(value, error)
