"""Settings for gridding, reprojection and alignment."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from delemera.config.section import Section, setting

PointClass = Annotated[int, field(metadata={"ge": 0, "le": 255})]


@dataclass(frozen=True)
class GridSettings(Section):
    cell_size: float | None = setting(
        None, "The LiDAR DSM's cell, in metres", shown="by density", ge=0.01
    )
    isolation_gap: float | None = setting(
        50.0,
        "A few returns are dropped if they float twice this many metres from all others, and "
        "kept within it. `null` keeps all",
        ge=1,
    )
    fill_pinholes: bool = setting(
        True, "Fill an empty cell that has five or more filled neighbours"
    )
    drop_classes: list[PointClass] | None = setting(
        None,
        "The point classes to leave out. A list is followed exactly",
        shown="7, 18, and a producer's own class if it stands in lone spikes",
    )


@dataclass(frozen=True)
class ReprojectSettings(Section):
    crs: str | None = setting(
        None, "Force every scene's CRS. This resamples the DSMs", shown="by DSM"
    )
    geoid: str | None = setting(
        None, "A raster of geoid heights, for converting between declared vertical datums"
    )


@dataclass(frozen=True)
class FuseSettings(Section):
    reference: str | None = setting(
        None, "What the fusion is placed on: points, a DEM, LiDAR, or one of the DSMs"
    )
    reference_crs: str | None = setting(None, "Overrides the reference's CRS")
    crs: str | None = setting(
        None, "The fusion's CRS, which may name a vertical datum", shown="the finest DSM's"
    )
    resolution: float | None = setting(None, "Its pixel, in metres", shown="the finest DSM's", gt=0)
    aoi: str | None = setting(None, "Polygons or a raster. Only this area is fused")
    like: str | None = setting(None, "A raster whose CRS, pixels and extent the fusion takes")
    geoid: str | None = setting(None, "As `reproject.geoid`", shown="`reproject.geoid`")
    fill: float = setting(0.0, "Close holes up to this many metres wide", ge=0)
    background: str | None = setting(None, "A DEM to take heights from where there are still none")

    @property
    def files(self) -> dict[str, str]:
        """The files that it names, by key."""
        keys = "reference", "aoi", "like", "geoid", "background"
        return {key: path for key in keys if (path := getattr(self, key))}


Removable = Literal["tilt", "rotation", "scale"]
FARTHEST_SHIFT = 5000


@dataclass(frozen=True)
class AlignSettings(Section):
    max_shift: float = setting(20.0, "The largest dx or dy, in metres", gt=0, le=FARTHEST_SHIFT)
    remove: list[Removable] = setting(
        list[Removable](), "Which of `tilt`, `rotation` and `scale` to take out of the error maps"
    )
    resampling: Literal["interpolate", "nearest"] = setting(
        "interpolate",
        "How the moved truth is read: `interpolate`, but never across a wall or a void, "
        "or `nearest`",
    )
