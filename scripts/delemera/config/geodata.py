"""Settings for gridding and reprojection."""

from dataclasses import dataclass

from delemera.config.section import Section, setting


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


@dataclass(frozen=True)
class ReprojectSettings(Section):
    crs: str | None = setting(
        None, "Force every scene's CRS. This resamples the DSMs", shown="by DSM"
    )
    geoid: str | None = setting(
        None, "A raster of geoid heights, for converting between declared vertical datums"
    )
