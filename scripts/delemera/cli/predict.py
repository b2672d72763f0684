"""Map the error of a DSM that has no LiDAR, with a saved model."""

import argparse
import os
from pathlib import Path

from delemera.cli.model_options import add_model_arguments
from delemera.core.spelling import spelling


def _named_file(text: str) -> tuple[str, str]:
    name, _, file = text.partition("=")
    if not (name and file):
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=FILE, such as cost=cost.tif")
    # A shell leaves a `~` that follows NAME= as it is.
    return name.lower().removeprefix("band_"), os.path.expanduser(file)  # noqa: PTH111


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("dsm", metavar="DSM", help="any raster that GDAL reads, or a NumPy array")
    add("-o", "--output", required=True, metavar="OUT.tif", help="a cloud-optimised GeoTIFF")
    for side in ("left", "right"):
        add(f"--{side}", metavar="FILE", help=f"the {side} ortho, if the model was trained with it")
    about = "the raster of the column band_NAME, if the model was trained with it; repeatable"
    add("--band", metavar="NAME=FILE", type=_named_file, action="append", default=[], help=about)
    add("--water", metavar="FILE", help="nonzero on water, for a model that masks water")
    about = "more DSMs of its ground, for a model that reads `others`"
    add("--others", metavar="DSM", nargs="+", action="extend", default=[], help=about)
    add("--dsm-crs", metavar="CRS", help="overrides the DSM's CRS, such as EPSG:32721")
    add("--dsm-z-unit", metavar="UNIT", help="overrides its height unit: m, ft, us-ft, cm or mm")
    add("--dsm-nodata", metavar="VALUE", type=float, help="a stored value that means void")
    add("--dsm-band", metavar="BAND", help="the number or name of the band with the heights")
    add("--dsm-pixel-size", metavar="METRES", type=float, help="for a DSM with no georeferencing")
    add("--tile-size", metavar="PIXELS", type=int, help="sets the memory used, not the result")


def main(given: argparse.Namespace) -> None:
    from delemera.inputs.scene_table import Scene
    from delemera.inputs.sources import Source
    from delemera.prediction.api import predict_one

    overrides = given.dsm_crs, given.dsm_z_unit, given.dsm_nodata, given.dsm_band
    dsm = Source("dsm", given.dsm, *overrides)
    orthos = {side: file for side in ("left", "right") if (file := getattr(given, side))}
    scene = Scene(
        Path(dsm.path).stem,
        "",
        dsm,
        orthos,
        given.water,
        bands=dict(given.band),
        pixel_size=given.dsm_pixel_size,
    )
    output = Path(given.output)
    with spelling("flag"):
        options = given.tile_size, given.trust_code, given.device, given.others
        predict_one(given.model, scene, output, *options)
    print(f"Wrote {output}")
