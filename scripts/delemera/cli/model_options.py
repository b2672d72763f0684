"""The arguments of every command that runs a saved model."""

import argparse


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL_DIR", help="such as results/search/local/model")
    add("--trust-code", action="store_true", help="run the Python code that the model carries")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
