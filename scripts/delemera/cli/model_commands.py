"""The commands that work on DSM files, and need no project."""

import argparse
import os
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from delemera.config.geodata import FuseSettings
from delemera.core.errors import DelemeraError
from delemera.core.spelling import spelling
from delemera.core.text import listed, name_some
from delemera.inputs.sources import RASTER_SUFFIXES, names_a_table
from delemera.locations import BASE, MEDIAN, MODEL_DESCRIPTION, model_folder

if TYPE_CHECKING:
    from delemera.prediction.site_scores import Evaluation, Score

_POOL_OPTIONS = ("cores", "scheduler")
_MODEL_OPTIONS = ("trust_code", "device")


def _picked(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _add_model_arguments(parser: argparse.ArgumentParser, inputs: str, about: str) -> None:
    """`about` describes the `inputs`, which follow the model."""
    parser.usage = f"%(prog)s [MODEL] {inputs} -o OUTPUT [options]"
    add = parser.add_argument
    model = "MODEL is a folder such as results/search/surface/model; by default, the base model"
    add("paths", nargs="+", metavar=f"[MODEL] {inputs}", help=f"{about}. {model}")
    add("--trust-code", action="store_true", help="run the Python code that the model carries")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one that works)")


def _add_pool_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--cores", metavar="N", type=int, help="of this machine (default: all)")
    about = "a running dask cluster that sees the same files, or its scheduler file"
    add("--scheduler", metavar="ADDRESS", help=about)


def _model_and_one(paths: list[str], kind: str) -> tuple[str, str]:
    starts_with_a_dsm = Path(paths[0]).suffix.lower() in RASTER_SUFFIXES
    if len(paths) > 2 or (len(paths) == 2 and starts_with_a_dsm):
        remedy = "Give more DSMs of its ground with `--others`." if kind == "DSM" else ""
        raise DelemeraError(f"This command takes one {kind}, and got {name_some(paths)}. {remedy}")
    return (paths[0] if len(paths) == 2 else BASE), paths[-1]


def _model_and_dsms(paths: list[str]) -> tuple[str, list[str]]:
    first, *rest = paths
    has_model = first == MEDIAN or (model_folder(first) / MODEL_DESCRIPTION).exists()
    is_meant_as_one = len(rest) == 1 and names_a_table(Path(rest[0]))
    is_absent = not os.path.lexists(first) and not Path(first).suffix
    return (first, rest) if rest and (has_model or is_meant_as_one or is_absent) else (BASE, paths)


def _add_table_arguments(parser: argparse.ArgumentParser, output: str, about: str) -> None:
    """For the commands that take many DSMs. `about` describes their `output`."""
    dsms = "a scene table with `id` and `dsm`, or DSM files, whose orthos are found by name"
    _add_model_arguments(parser, "(TABLE | DSM ...)", dsms)
    parser.add_argument("-o", "--output", required=True, metavar=output, help=about)
    changed = "a mask or polygons of ground that changed, which registration ignores"
    parser.add_argument("--exclude", metavar="FILE", help=changed)
    _add_pool_arguments(parser)


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _interval(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{low:.2f} to {high:.2f}"


def _named_file(text: str) -> tuple[str, str]:
    name, _, file = text.partition("=")
    if not (name and file):
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=FILE, such as cost=cost.tif")
    # A shell leaves a `~` that follows NAME= as it is.
    return name.lower().removeprefix("band_"), os.path.expanduser(file)  # noqa: PTH111


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_arguments(parser, "DSM", "any raster that GDAL reads, or a NumPy array")
    add = parser.add_argument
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
    _add_pool_arguments(parser)


def _map_one_dsm(arguments: argparse.Namespace, corrects: bool) -> None:
    from delemera.prediction.engine import Options
    from delemera.prediction.predict import predict_one, scene_of, source_of
    from delemera.prediction.products import Correction, ErrorMap

    model, dsm = _model_and_one(arguments.paths, "DSM")
    overrides = arguments.dsm_crs, arguments.dsm_z_unit, arguments.dsm_nodata, arguments.dsm_band
    files = arguments.left, arguments.right, arguments.water, dict(arguments.band)
    scene = scene_of(source_of(dsm, *overrides), *files, arguments.dsm_pixel_size)
    output = Path(arguments.output)
    options = Options(**_picked(arguments, "tile_size", *_POOL_OPTIONS, *_MODEL_OPTIONS))
    kind = Correction if corrects else ErrorMap
    with spelling("flag"):
        predict_one(model, scene, output, arguments.others, options, kind)
    print(f"Wrote {output}")


def predict_command(arguments: argparse.Namespace) -> None:
    """Map the error of a DSM that has no LiDAR."""
    _map_one_dsm(arguments, corrects=False)


def correct_command(arguments: argparse.Namespace) -> None:
    """Write a better DSM, and the bound of the error that is left."""
    _map_one_dsm(arguments, corrects=True)


def _add_rate_arguments(parser: argparse.ArgumentParser) -> None:
    about = "gets report.html, ratings.csv, and each DSM's map as ID.tif"
    _add_table_arguments(parser, "DIR", about)


def rate_command(arguments: argparse.Namespace) -> None:
    """Rank DSMs by their predicted error."""
    from delemera.prediction.rate import PAGE, RATINGS, rate

    options = _picked(arguments, "exclude", *_POOL_OPTIONS, *_MODEL_OPTIONS)
    ratings = rate(*_model_and_dsms(arguments.paths), arguments.output, **options)
    lines = [
        f"{rating.rank:>4}  {_shown(rating.expected_error, '.2f'):>18}  "
        f"{_interval(rating.expected_error_low, rating.expected_error_high):>14}  "
        f"{_shown(rating.share_within_1m, '.0%'):>10}  {_shown(rating.valid_share, '.0%'):>5}  "
        f"{len(rating.warnings):>8}  {rating.id}"
        for rating in ratings
        if rating.rank
    ]
    heading = "rank  expected error (m)    90% interval  within 1 m  valid  warnings  id"
    print(heading, *listed(lines), sep="\n")
    idle = [rating.id for rating in ratings if rating.adds_to_fusion is False]
    if idle:
        print(f"A fusion would be about as good without any one of these: {name_some(idle)}.")
    print(f"Rated {len(lines)} of {len(ratings)} DSMs. Wrote {Path(arguments.output, RATINGS)}")
    print(f"The maps, and what to do next: {Path(arguments.output, PAGE)}")


def _add_fuse_arguments(parser: argparse.ArgumentParser) -> None:
    _add_table_arguments(parser, "OUT.tif", "a cloud-optimised GeoTIFF, with the heights in band 1")
    parser.epilog = f"With `{MEDIAN}` for MODEL, the result is the registered median."
    add = parser.add_argument_group("placing and delivering").add_argument
    about = "what the result is placed on: points, a DEM, LiDAR, or one of the DSMs"
    add("--reference", metavar="FILE", help=about)
    add("--reference-crs", metavar="CRS", help="overrides the reference's CRS")
    add("--crs", help="the result's CRS, such as EPSG:32721, or EPSG:32721+5773 with a datum")
    add("--resolution", metavar="METRES", type=float, help="the result's pixel")
    add("--aoi", metavar="FILE", help="polygons or a raster: only this area is fused")
    add("--like", metavar="RASTER", help="gives the CRS, the pixels and the extent at once")
    add("--geoid", metavar="FILE", help="a raster of geoid heights, to convert between datums")
    add("--fill", metavar="METRES", type=float, default=0.0, help="close holes up to this wide")
    add("--background", metavar="FILE", help="a DEM for the ground that still has no height")


def fuse_command(arguments: argparse.Namespace) -> None:
    """Merge overlapping DSMs into a better one."""
    from delemera.prediction.engine import Options
    from delemera.prediction.fuse import fuse_as_set

    output = Path(arguments.output)
    settings = FuseSettings(**_picked(arguments, *(key.name for key in fields(FuseSettings))))
    options = Options(**_picked(arguments, "exclude", *_POOL_OPTIONS, *_MODEL_OPTIONS))
    fuse_as_set(*_model_and_dsms(arguments.paths), output, settings, "flag", options)
    print(f"Wrote {output}. Its page: {output.with_suffix('.html')}")


def _add_accuracy_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="DSM", help="DSM files, or a scene table")
    about = "LiDAR, a DEM, or points as CSV or a vector file. A table may have its own column"
    add("--truth", metavar="FILE", help=about)
    add("--truth-crs", metavar="CRS", help="overrides the truth's CRS")
    add("--geoid", metavar="FILE", help="a raster of geoid heights, to convert between datums")
    about = "gets accuracy.html, accuracy.csv, and each DSM moved onto the truth"
    add("-o", "--output", required=True, metavar="DIR", help=about)


def accuracy_command(arguments: argparse.Namespace) -> None:
    """Measure DSMs against LiDAR, a DEM or check points."""
    from delemera.prediction.accuracy import measure_dsms
    from delemera.reporting.accuracy_page import headline

    output = Path(arguments.output)
    truth = arguments.truth, arguments.truth_crs, arguments.geoid
    print(headline(measure_dsms(arguments.paths, output, *truth, "flag")))
    print(f"Wrote {output / 'accuracy.html'} and {output / 'accuracy.csv'}")


def _add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_arguments(parser, "TABLE", "a scene table with `id`, `dsm` and `truth`")
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="DIR", help="gets scores.json and scores.csv")
    add("--recalibrate", metavar="NEW_MODEL", help="save a copy, with its bound fitted here")
    add("--config", metavar="FILE", help="a project's config, for `grid`, `reproject` and `align`")


def _line(name: str, score: "Score") -> str:
    interval = _interval(*score.interval) if score.interval else "-"
    coverage = _shown(score.coverage, ".0%")
    return f"{_shown(score.skill, '.2f'):>6}  {interval:>14}  {coverage:>11}  {name}"


def _advice(evaluation: "Evaluation") -> Iterator[str]:
    if evaluation.skill is not None and evaluation.skill <= 0:
        yield "One constant predicts these errors as well as the model. Train on DSMs like these."
    if evaluation.rank_correlation is not None:
        correlation = evaluation.rank_correlation
        yield f"`rate` orders these DSMs with a rank correlation of {correlation:.2f}."
    copy = evaluation.recalibrated
    if copy:
        check = "" if copy.coverage is None else f", whose bound holds for {copy.coverage:.0%}"
        yield f"Wrote {copy.model}{check}."
    elif evaluation.coverage is not None and not 0.85 <= evaluation.coverage <= 0.95:
        yield "The bound should hold for 90%. `--recalibrate NEW_MODEL` fits it to these DSMs."


def evaluate_command(arguments: argparse.Namespace) -> None:
    """Score a model against new LiDAR, scene by scene."""
    from delemera.prediction.evaluate import SCORES, evaluate

    options = _picked(arguments, "recalibrate", "config", *_MODEL_OPTIONS)
    evaluation = evaluate(*_model_and_one(arguments.paths, "table"), arguments.output, **options)
    scored = [_line(scene.id, scene) for scene in evaluation.scenes if scene.pixels]
    print(" skill    95% interval  bound holds  id", *listed(scored), sep="\n")
    pooled = _line(f"pooled over {len(scored)} of {len(evaluation.scenes)} DSMs", evaluation)
    print(pooled, *_advice(evaluation), sep="\n")
    print(f"Wrote {Path(arguments.output, SCORES)}")


COMMANDS = (
    ("predict", _add_predict_arguments, predict_command),
    ("correct", _add_predict_arguments, correct_command),
    ("rate", _add_rate_arguments, rate_command),
    ("fuse", _add_fuse_arguments, fuse_command),
    ("accuracy", _add_accuracy_arguments, accuracy_command),
    ("evaluate", _add_evaluate_arguments, evaluate_command),
)
