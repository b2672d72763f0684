"""Rate a DSM that has no LiDAR, with a saved model."""

import argparse
import logging
import re

from delemera.core.errors import DelemeraError

_OPTIONS = ("left", "right", "water", "dsm_crs", "dsm_z_unit", "dsm_nodata", "tile_size")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL_DIR", help="such as results/search/global/model")
    add("dsm", metavar="DSM", help="any raster that GDAL reads")
    add("-o", "--output", required=True, metavar="OUT.tif", help="a cloud-optimised GeoTIFF")
    for side in ("left", "right"):
        add(f"--{side}", metavar="FILE", help=f"the {side} ortho, if the model was trained with it")
    add("--water", metavar="FILE", help="nonzero on water, for a model that masks water")
    add("--dsm-crs", metavar="CRS", help="overrides the DSM's CRS, such as EPSG:32721")
    add("--dsm-z-unit", metavar="UNIT", help="overrides its height unit: m, ft, us-ft, cm or mm")
    add("--dsm-nodata", metavar="VALUE", type=float, help="a stored value that means void")
    add("--tile-size", metavar="PIXELS", type=int, help="sets the memory used, not the result")


def _spelt_as_options(text: str) -> str:
    return re.sub(f"`({'|'.join(_OPTIONS)})`", lambda m: f"`--{m[1].replace('_', '-')}`", text)


def _respell(record: logging.LogRecord) -> bool:
    record.msg, record.args = _spelt_as_options(record.getMessage()), ()
    return True


def main(arguments: argparse.Namespace) -> None:
    from delemera.prediction import api

    given = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    api.logger.addFilter(_respell)
    try:
        api.predict(arguments.model, arguments.dsm, arguments.output, **given)
    except DelemeraError as error:
        raise DelemeraError(_spelt_as_options(str(error))) from error
    print(f"Wrote {arguments.output}")
