"""Mend what the findings can, in a copy of the config and the table, and measure the gain."""

import argparse
import shlex
import textwrap
from pathlib import Path

from delemera.audit.fix_summary import FixSummary, describe_gain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", default=".", metavar="DIR", help="the project (default: this folder)")
    add("--configfile", nargs="+", default=[], metavar="FILE", help="over DIR/config.yaml")
    add("-c", "--cores", type=lambda text: None if text == "all" else int(text), metavar="N")
    add("--audit-only", action="store_true", help="skip the diagnosis, which finds harmful steps")
    add("--variant", metavar="NAME", help="the variant whose gain is measured")
    add("--snakemake", default="", metavar="OPTIONS", help="as in --snakemake='--profile slurm'")


def _lines(summary: FixSummary) -> list[str]:
    lines = ["", "Mended:" if summary.applied else "Nothing was mended."]
    for number, done in enumerate(summary.applied, start=1):
        lines.append(f"{number}. {done.kind}. {done.summary} {done.change}")
    if summary.left:
        lines += ["", "Left:"]
    for number, left in enumerate(summary.left, start=1):
        lines.append(f"{number}. {left.kind}, as {left.why}. {left.summary} {left.remedy}")
    return [*lines, "", *(describe_gain(name, gain) for name, gain in summary.variants.items())]


def main(arguments: argparse.Namespace) -> None:
    from delemera.mending.api import mend_project

    summary, output = mend_project(
        arguments.folder,
        arguments.configfile,
        arguments.cores,
        arguments.audit_only,
        arguments.variant,
        shlex.split(arguments.snakemake),
    )
    for line in _lines(summary):
        print(textwrap.fill(line, 100, subsequent_indent="   "))
    print(f"Details: {Path(arguments.folder) / output / 'report.html'}")
    if summary.applied:
        config = shlex.quote(str(output / "config.yaml"))
        print(f"To use it, in the project's folder: delemera run --configfile {config}")
