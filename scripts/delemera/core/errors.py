"""Failures that a user can mend. Each message names the cause and the remedy."""

from pathlib import Path


class DelemeraError(Exception):
    """Shown to the user as a message, without a traceback."""


class InputError(DelemeraError):
    """One input file is unusable. Its scene is skipped, unless the run is strict."""

    def __init__(self, path: str | Path, cause: str, remedy: str) -> None:
        super().__init__(path, cause, remedy)

    def __str__(self) -> str:
        path, cause, remedy = self.args
        return f"{path}: {cause.rstrip('.')}. {remedy}"


def list_problems(heading: str, problems: list[str]) -> DelemeraError:
    """Make one error with a line for each problem."""
    return DelemeraError("\n  - ".join([heading, *problems]))


class OnlyControlError(InputError):
    """A truth is sound, and can measure a DSM, but is too sparse to train on."""
