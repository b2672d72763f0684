"""Signs that a truth is a terrain model, against which every roof and tree would be error."""

import os
import re
from pathlib import Path

import numpy as np

# In English, French, German, Spanish and Italian. "DEM" is used for surfaces too.
_TERRAIN = re.compile(
    r"(?<![a-z])(dtm|mnt|dgm|mdt|terrain|bare[ _-]?earth|ground(?![ _-]?truth))(?![a-z])"
)
_SURFACE = re.compile(r"(?<![a-z])(dsm|mns|dom|mds|surface|(non|above)[ _-]?ground)(?![a-z])")
# Ground, model key points, water, road and ignored ground, as ASPRS numbers them.
_GROUND_CLASSES = [2, 8, 9, 11, 20]


def _warning(path: str, sign: str) -> str:
    return (
        f"{path}: looks like bare earth, because {sign}. Buildings and trees in the DSM would "
        "then count as its error. Give `truth` a surface model, or a cloud with all its returns."
    )


def warnings_by_name(truth: str, tiles: list[str]) -> list[str]:
    """Every tile's name must say so, or else the folder that `truth` names."""
    names = [Path(tile).stem.lower() for tile in tiles]
    if any(map(_SURFACE.search, names)):
        return []
    signs = [_TERRAIN.search(name) for name in names]
    if not all(signs) and truth not in tiles:
        signs = [
            _TERRAIN.search(Path(os.path.commonpath([Path(t).parent for t in tiles])).name.lower())
        ]
    if all(signs) and signs[0]:
        return [_warning(truth, f"its name says `{signs[0][0]}`")]
    return []


def warnings_by_class(truth: str, points_by_class: np.ndarray) -> list[str]:
    share = points_by_class[_GROUND_CLASSES].sum() / max(points_by_class.sum(), 1)
    if share < 0.999:
        return []
    return [_warning(truth, "all its points are classed as ground or water")]
