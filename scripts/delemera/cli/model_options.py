"""The arguments of every command that runs a saved model."""

import argparse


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
