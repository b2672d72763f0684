"""The user's code that one variant uses. The Snakefile reads this, so it imports nothing heavy."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from delemera.config.variants import Variant
from delemera.core.errors import InputError
from delemera.core.files import Record, read_record
from delemera.core.user_code import Code, CodeFiles
from delemera.dataset.fitted import FittedVariant
from delemera.locations import MODEL_DESCRIPTION, MODEL_WEIGHTS, model_folder
from delemera.network.genes import family_name, middle_arguments, shape_of
from delemera.targets.mixture import is_mixture

_START = "start"
START_GROUND = "ground.json"


def code_folder(results: Path, digest: str | None) -> Path:
    """Give the folder under `results` that holds the copy of the user's files with this digest."""
    return results / "code" / (digest or "none")


def _start_description(variant: Variant) -> Record | None:
    """Read the model.json of a variant's start, if it has one. Refuse a model that won't fit."""
    if variant.start is None or variant.start.endswith(".safetensors"):
        return None
    path = model_folder(os.path.expanduser(variant.start)) / MODEL_DESCRIPTION  # noqa: PTH111
    remedy = f"`start` of variant {variant.name} must be `base` or a model's folder."
    description = read_record(path, remedy=remedy)
    theirs = description["preprocessing"]
    for key in ("target", "normalize", "derived_inputs"):
        if theirs[key] != getattr(variant, key):
            cause = f"has `{key}: {theirs[key]}`, so variant {variant.name} cannot start from it"
            raise InputError(variant.start, cause, f"Give the variant that `{key}` too.")
    if is_mixture(theirs["channels"]):
        cause = "is a `surface` model of an earlier kind, which predicts but cannot be trained on"
        raise InputError(variant.start, cause, f"Give variant {variant.name} `start: base`.")
    names_another = variant.network and variant.family != family_name(description["genome"])
    is_own = bool(variant.own_network)
    if bool(theirs.get("network")) != is_own or (names_another and not is_own):
        cause = f"has another kind of network than variant {variant.name}"
        raise InputError(variant.start, cause, "Give the variant the model's `network`.")
    return description


def _add_start(files: CodeFiles, variant: Variant) -> str:
    """Copy the start like code, so that a change reruns the variant and cannot upset a search."""
    given = os.path.expanduser(str(variant.start))  # noqa: PTH111
    weights = Path(given)
    description = _start_description(variant)
    if description:
        weights = model_folder(given) / MODEL_WEIGHTS
        described = weights.with_name(MODEL_DESCRIPTION)
        files.contents[f"{_START}/{MODEL_DESCRIPTION}"] = described.read_bytes()
        # A file of its own, so that a search which was scored without it is not continued.
        # The base model has seen no real ground.
        if not description.get("is_base"):
            ground = {key: description.get(key) for key in ("preprocessing", "trained_blocks")}
            files.contents[f"{_START}/{START_GROUND}"] = json.dumps({"format": 1} | ground).encode()
    elif not variant.own_network:
        cause = f"holds bare weights, and variant {variant.name} has no `network` to take them"
        raise InputError(weights, cause, "Name the model's folder in `start`.")
    if not weights.is_file():
        raise InputError(weights, "no such file", f"Correct `start` of variant {variant.name}.")
    files.contents[f"{_START}/{MODEL_WEIGHTS}"] = weights.read_bytes()
    return _START


def start_architecture(variant: Variant) -> Record | None:
    """Give the shape of the start's network, which ours must keep so that its weights fit."""
    description = _start_description(variant)
    if description is None or variant.own_network:
        return None
    return shape_of(description["genome"])


@dataclass(frozen=True)
class VariantCode:
    """A variant's code. `digest` changes with any of its files, and is None if it has none.

    `start` is the place in the copy of the weights that it begins from.
    """

    steps: list[Code]
    network: Code | None
    digest: str | None
    start: str | None = None
    loss: Code | None = None
    augment: Code | None = None

    @classmethod
    def in_use(cls, fitted: FittedVariant, steps: list[Code]) -> Self:
        """Give a fitted variant's code, with other steps from the same copy."""
        return cls(steps, fitted.network, fitted.code, fitted.start, fitted.loss, fitted.augment)

    @classmethod
    def of(cls, variant: Variant, copy_into: Path | None = None) -> Self:
        """Collect a variant's files, and copy them if `copy_into` names a results folder."""
        files = CodeFiles()
        steps = [files.add(step.use, middle_arguments(step)) for step in variant.steps]
        network, loss, augment = (
            files.add(chosen.use, chosen.arguments) if chosen else None
            for chosen in (variant.own_network, variant.loss, variant.augment)
        )
        start = _add_start(files, variant) if variant.start else None
        if copy_into is not None:
            files.copy_to(code_folder(copy_into, files.digest))
        return cls(steps, network, files.digest, start, loss, augment)
