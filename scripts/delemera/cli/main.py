"""Build a training set from stereo DSMs and LiDAR, evolve a network, and rate DSMs with it."""

import argparse
import logging
import sys
from importlib.metadata import version

from delemera.cli import model_commands, project_commands
from delemera.core.job import keep_freed_memory, logged


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("delemera", description=__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=version("delemera"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, add_arguments, main in (*project_commands.COMMANDS, *model_commands.COMMANDS):
        # Each command's docstring is its help.
        about = main.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.set_defaults(main=main)
        add_arguments(command)
    return parser


def _parsed(words: list[str]) -> argparse.Namespace:
    parser = _parser()
    arguments, rest = parser.parse_known_args(words)
    # An option may stand between a model and its DSMs.
    if "paths" in arguments and not any(word.startswith("-") for word in rest):
        arguments.paths += rest
        return arguments
    return parser.parse_args(words)


def main() -> None:
    """Run the command that the process's arguments name."""
    words = sys.argv[1:]
    keep_freed_memory()
    with logged(None, terminal_level=logging.INFO):
        # argparse would drop the `--` that comes before Snakemake's targets.
        if words[:1] == ["run"] and words[1:] not in (["-h"], ["--help"]):
            arguments = argparse.Namespace(main=project_commands.run_command, snakemake=words[1:])
        else:
            arguments = _parsed(words)
        try:
            arguments.main(arguments)
        except KeyboardInterrupt:
            sys.exit(130)
