"""Chips' footprints on the true ground, as GeoJSON."""

import json
from pathlib import Path

import numpy as np
from rasterio.windows import Window
from scipy.spatial import KDTree

from delemera.core.errors import DelemeraError
from delemera.core.files import Record, write_text
from delemera.geodata.crs.ground import LONLAT, convert
from delemera.geodata.raster.grid import Grid, apply

_EARTH_METRES = 6_378_137


def ring_around(ground: Grid, window: Window) -> np.ndarray:
    columns = window.col_off + window.width * np.array([0, 0, 1, 1, 0])
    rows = window.row_off + window.height * np.array([0, 1, 1, 0, 0])
    ring = np.column_stack(convert(ground.crs, LONLAT, *apply(ground.transform, columns, rows)))
    # A chip on longitude 180 keeps one sign, or it would reach around the Earth.
    ring[:, 0] = np.unwrap(ring[:, 0], period=360)
    return ring


def footprint(ring: np.ndarray | None, properties: Record) -> Record:
    """A chip with no georeferencing has no geometry."""
    geometry = None
    if ring is not None:
        geometry = {"type": "Polygon", "coordinates": [ring.round(9).tolist()]}
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def write_footprints(path: Path, features: list[Record]) -> None:
    lines = ",\n".join(json.dumps(feature) for feature in features)
    write_text(path, f'{{"type": "FeatureCollection", "format": 1, "features": [\n{lines}\n]}}\n')


def require_zones_apart(features: list[Record], block_size: float) -> None:
    """Sites in different UTM zones have different blocks, so they must not share ground."""
    zones = np.array([feature["properties"]["block"].split("_")[0] for feature in features])
    if len(set(zones)) <= 1:
        return
    rings = np.array([feature["geometry"]["coordinates"][0][:4] for feature in features])
    lon, lat = np.radians(rings[:, :, 0]), np.radians(rings[:, :, 1])
    corners = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=2)
    centres = _EARTH_METRES * corners.mean(axis=1)
    for first, second in KDTree(centres).query_pairs(1.5 * block_size):
        one, other = features[first]["properties"], features[second]["properties"]
        if zones[first] != zones[second] and one["split"] != other["split"]:
            raise DelemeraError(
                f"Scenes {one['scene']} and {other['scene']} touch, but their sites lie in "
                "different UTM zones, so the same ground could fall in two splits. Make them one "
                "site: give both a `truth` folder or glob that holds both surveys, or give "
                "ready-made pairs one `site`."
            )
