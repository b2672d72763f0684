"""The commands that run a saved model."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from delemera.cli import Command
from delemera.core.spelling import spelling
from delemera.core.text import listed

if TYPE_CHECKING:
    from delemera.prediction.site_scores import Evaluation, Score


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL_DIR", help="such as results/search/local/model")
    add("--trust-code", action="store_true", help="run the Python code that the model carries")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_table_arguments(parser: argparse.ArgumentParser, output: str, about: str) -> None:
    """For the commands that take a table of DSMs. `about` describes their `output`."""
    add_model_arguments(parser)
    parser.add_argument(
        "table", metavar="TABLE", help="a scene table, with `id` and `dsm` at least"
    )
    parser.add_argument("-o", "--output", required=True, metavar=output, help=about)


def shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _named_file(text: str) -> tuple[str, str]:
    name, _, file = text.partition("=")
    if not (name and file):
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=FILE, such as cost=cost.tif")
    # A shell leaves a `~` that follows NAME= as it is.
    return name.lower().removeprefix("band_"), os.path.expanduser(file)  # noqa: PTH111


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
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


def predict_command(arguments: argparse.Namespace) -> None:
    from delemera.inputs.scene_table import Scene
    from delemera.inputs.sources import Source
    from delemera.prediction.predict import predict_one

    overrides = arguments.dsm_crs, arguments.dsm_z_unit, arguments.dsm_nodata, arguments.dsm_band
    dsm = Source("dsm", arguments.dsm, *overrides)
    orthos = {side: file for side in ("left", "right") if (file := getattr(arguments, side))}
    scene = Scene(
        Path(dsm.path).stem,
        "",
        dsm,
        orthos,
        arguments.water,
        bands=dict(arguments.band),
        pixel_size=arguments.dsm_pixel_size,
    )
    output = Path(arguments.output)
    with spelling("flag"):
        options = arguments.tile_size, arguments.trust_code, arguments.device, arguments.others
        predict_one(arguments.model, scene, output, *options)
    print(f"Wrote {output}")


def _add_rate_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser, "DIR", "gets ratings.csv, and each DSM's map as ID.tif")


def rate_command(arguments: argparse.Namespace) -> None:
    from delemera.prediction.rate import RATINGS, rate

    options = {"trust_code": arguments.trust_code, "device": arguments.device}
    ratings = rate(arguments.model, arguments.table, arguments.output, **options)
    lines = [
        f"{rating.rank:>4}  {shown(rating.expected_error, '.2f'):>18}  "
        f"{shown(rating.share_within_1m, '.0%'):>10}  {shown(rating.valid_share, '.0%'):>5}  "
        f"{len(rating.warnings):>8}  {rating.id}"
        for rating in ratings
        if rating.rank
    ]
    print("rank  expected error (m)  within 1 m  valid  warnings  id", *listed(lines), sep="\n")
    print(f"Rated {len(lines)} of {len(ratings)} DSMs. Wrote {Path(arguments.output, RATINGS)}")


def _add_fuse_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser, "OUT.tif", "a cloud-optimised GeoTIFF, with the heights in band 1")


def fuse_command(arguments: argparse.Namespace) -> None:
    from delemera.prediction.fuse import fuse

    fuse(
        arguments.model,
        arguments.table,
        arguments.output,
        trust_code=arguments.trust_code,
        device=arguments.device,
    )
    print(f"Wrote {arguments.output}")


_USUAL_COVERAGE = 0.85, 0.95


def _add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser, "DIR", "gets scores.json and scores.csv")
    add = parser.add_argument
    add("--recalibrate", metavar="NEW_MODEL", help="save a copy, with its bound fitted here")
    add("--config", metavar="FILE", help="a project's config, for `grid`, `reproject` and `align`")


def _line(name: str, score: "Score") -> str:
    interval = "{:.2f} to {:.2f}".format(*score.interval) if score.interval else "-"
    coverage = shown(score.coverage, ".0%")
    return f"{shown(score.skill, '.2f'):>6}  {interval:>14}  {coverage:>11}  {name}"


def _advice(evaluation: "Evaluation") -> Iterator[str]:
    low, high = _USUAL_COVERAGE
    if evaluation.skill is not None and evaluation.skill <= 0:
        yield "One constant predicts these errors as well as the model. Train on DSMs like these."
    if evaluation.rank_correlation is not None:
        correlation = evaluation.rank_correlation
        yield f"`rate` orders these DSMs with a rank correlation of {correlation:.2f}."
    copy = evaluation.recalibrated
    if copy:
        check = "" if copy.coverage is None else f", whose bound holds for {copy.coverage:.0%}"
        yield f"Wrote {copy.model}{check}."
    elif evaluation.coverage is not None and not low <= evaluation.coverage <= high:
        yield "The bound should hold for 90%. `--recalibrate NEW_MODEL` fits it to these DSMs."


def evaluate_command(arguments: argparse.Namespace) -> None:
    from delemera.prediction.evaluate import SCORES, evaluate

    options = {
        key: getattr(arguments, key) for key in ("recalibrate", "config", "trust_code", "device")
    }
    evaluation = evaluate(arguments.model, arguments.table, arguments.output, **options)
    scored = [_line(scene.id, scene) for scene in evaluation.scenes if scene.pixels]
    print(" skill    95% interval  bound holds  id", *listed(scored), sep="\n")
    print(
        _line(f"pooled over {len(scored)} of {len(evaluation.scenes)} DSMs", evaluation),
        *_advice(evaluation),
        sep="\n",
    )
    print(f"Wrote {Path(arguments.output, SCORES)}")


COMMANDS = (
    Command(
        "predict",
        "Map the error of a DSM that has no LiDAR, with a saved model.",
        _add_predict_arguments,
        predict_command,
    ),
    Command(
        "rate",
        "Rank a table of DSMs by their predicted error, with a saved model.",
        _add_rate_arguments,
        rate_command,
    ),
    Command(
        "fuse",
        "Merge overlapping DSMs by their predicted error, with a saved model.",
        _add_fuse_arguments,
        fuse_command,
    ),
    Command(
        "evaluate",
        "Score a saved model against new LiDAR, scene by scene.",
        _add_evaluate_arguments,
        evaluate_command,
    ),
)
