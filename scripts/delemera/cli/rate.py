"""Rank a table of DSMs by their predicted error, with a saved model."""

import argparse
from pathlib import Path

from delemera.cli.model_options import add_table_arguments, shown
from delemera.core.text import listed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser, "DIR", "gets ratings.csv, and each DSM's map as ID.tif")


def main(given: argparse.Namespace) -> None:
    from delemera.prediction.ratings import RATINGS, rate

    options = {"trust_code": given.trust_code, "device": given.device}
    ratings = rate(given.model, given.table, given.output, **options)
    lines = [
        f"{one.rank:>4}  {shown(one.expected_error, '.2f'):>18}  "
        f"{shown(one.share_within_1m, '.0%'):>10}  {shown(one.valid_share, '.0%'):>5}  "
        f"{len(one.warnings):>8}  {one.id}"
        for one in ratings
        if one.rank
    ]
    print("rank  expected error (m)  within 1 m  valid  warnings  id", *listed(lines), sep="\n")
    print(f"Rated {len(lines)} of {len(ratings)} DSMs. Wrote {Path(given.output, RATINGS)}")
