"""Score a saved model against new LiDAR, scene by scene."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from delemera.cli.model_options import add_table_arguments, shown
from delemera.core.text import listed

if TYPE_CHECKING:
    from delemera.prediction.evaluation.records import Evaluation, Score

_USUAL_COVERAGE = 0.85, 0.95


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser, "DIR", "gets scores.json and scores.csv")
    add = parser.add_argument
    add("--recalibrate", metavar="NEW_MODEL", help="save a copy, with its bound fitted here")
    add("--config", metavar="FILE", help="a project's config, for `grid`, `reproject` and `align`")


def _line(name: str, score: "Score") -> str:
    interval = "{:.2f} to {:.2f}".format(*score.interval) if score.interval else "-"
    coverage = shown(score.coverage, ".0%")
    return f"{shown(score.skill, '.2f'):>6}  {interval:>14}  {coverage:>11}  {name}"


def _advice(found: "Evaluation") -> Iterator[str]:
    low, high = _USUAL_COVERAGE
    if found.skill is not None and found.skill <= 0:
        yield "One constant predicts these errors as well as the model. Train on DSMs like these."
    if found.rank_correlation is not None:
        yield f"`rate` orders these DSMs with a rank correlation of {found.rank_correlation:.2f}."
    if copy := found.recalibrated:
        check = "" if copy.coverage is None else f", whose bound holds for {copy.coverage:.0%}"
        yield f"Wrote {copy.model}{check}."
    elif found.coverage is not None and not low <= found.coverage <= high:
        yield "The bound should hold for 90%. `--recalibrate NEW_MODEL` fits it to these DSMs."


def main(given: argparse.Namespace) -> None:
    from delemera.prediction.evaluation.api import SCORES, evaluate

    options = {
        key: getattr(given, key) for key in ("recalibrate", "config", "trust_code", "device")
    }
    found = evaluate(given.model, given.table, given.output, **options)
    scored = [_line(scene.id, scene) for scene in found.scenes if scene.pixels]
    print(" skill    95% interval  bound holds  id", *listed(scored), sep="\n")
    print(
        _line(f"pooled over {len(scored)} of {len(found.scenes)} DSMs", found),
        *_advice(found),
        sep="\n",
    )
    print(f"Wrote {Path(given.output, SCORES)}")
