"""Build a training set from stereo DSMs and LiDAR, evolve a network, and rate DSMs with it."""

import argparse
import logging
import sys
from importlib.metadata import version

from delemera.cli import evaluate, fix, fuse, init, predict, rate, run, watch
from delemera.core.job import logged


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("delemera", description=__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=version("delemera"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (init, run, watch, predict, rate, fuse, evaluate, fix):
        name, about = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.set_defaults(main=module.main)
        module.add_arguments(command)
    return parser


def main() -> None:
    words = sys.argv[1:]
    with logged(None, terminal_level=logging.INFO):
        # argparse would drop the `--` that comes before Snakemake's targets.
        if words[:1] == ["run"] and words[1:] not in (["-h"], ["--help"]):
            arguments = argparse.Namespace(main=run.main, snakemake=words[1:])
        else:
            arguments = _parser().parse_args(words)
        try:
            arguments.main(arguments)
        except KeyboardInterrupt:
            sys.exit(130)
