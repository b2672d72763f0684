"""The scene table's JSON schema, and problems in a user's words."""

from functools import cache
from typing import Any

import yaml
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match

from delemera.core.locations import WORKFLOW
from delemera.core.text import nearest

CONFIG_FOLDER = WORKFLOW / "config"


@cache
def load_schema(name: str) -> dict[str, Any]:
    text = (CONFIG_FOLDER / f"{name}.schema.yaml").read_text(encoding="utf-8")
    schema: dict[str, Any] = yaml.safe_load(text)
    return schema


def _describe(error: ValidationError) -> list[str]:
    error = best_match([error])
    place = ".".join(str(part) for part in error.absolute_path)
    schema: Any = error.schema
    if error.validator == "pattern" and "description" in schema:
        return [f"`{place}`: {error.instance!r} must be {schema['description']}"]
    given: Any = error.instance
    if error.validator == "required":
        return [f"`{key}` is empty; fill it in" for key in schema["required"] if key not in given]
    if error.validator == "dependentRequired":
        return [
            f"`{key}` needs `{other}`, which is empty"
            for key, others in schema["dependentRequired"].items()
            for other in others
            if key in given and other not in given
        ]
    if error.validator != "additionalProperties":
        return [f"`{place}`: {error.message}" if place else error.message]
    known, prefix = schema["properties"], f"{place}." if place else ""
    return [
        f"unknown key `{prefix}{key}`; did you mean `{prefix}{nearest(str(key), known)}`?"
        for key in given
        if key not in known
    ]


def find_problems(instance: object, schema: dict[str, Any]) -> list[str]:
    errors = Draft202012Validator(schema).iter_errors(instance)
    return list(dict.fromkeys(problem for error in errors for problem in _describe(error)))
