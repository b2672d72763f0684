"""The user's code that one variant uses. The Snakefile reads this, so it imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from delemera.config.variants import Variant
from delemera.core.user_code import Code, CodeFiles


def code_folder(results: Path, digest: str | None) -> Path:
    return results / "code" / (digest or "none")


@dataclass(frozen=True)
class VariantCode:
    """`digest` changes with any of its files, and is None if it has none."""

    steps: list[Code]
    network: Code | None
    digest: str | None

    @classmethod
    def of(cls, variant: Variant, copy_into: Path | None = None) -> Self:
        """`copy_into` is a results folder."""
        files = CodeFiles()
        chosen = variant.network
        steps = [files.add(step.use, step.arguments) for step in variant.steps]
        network = files.add(chosen.use, chosen.arguments) if chosen else None
        if copy_into is not None:
            files.copy_to(code_folder(copy_into, files.digest))
        return cls(steps, network, files.digest)
