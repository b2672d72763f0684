"""Merge overlapping DSMs by their predicted error, with a saved model."""

import argparse

from delemera.cli.model_options import add_table_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser, "OUT.tif", "a cloud-optimised GeoTIFF, with the heights in band 1")


def main(given: argparse.Namespace) -> None:
    from delemera.prediction.fusion.api import fuse

    fuse(given.model, given.table, given.output, trust_code=given.trust_code, device=given.device)
    print(f"Wrote {given.output}")
