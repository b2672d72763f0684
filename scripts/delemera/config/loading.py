"""The user's config, validated and completed with defaults."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from delemera.config.genes import gene_problems
from delemera.config.schema import CONFIG_FOLDER, defaults, find_problems, load_schema
from delemera.core.errors import DelemeraError, list_problems
from delemera.core.text import decode

Config = dict[str, Any]
_SCIENTIFIC = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


def merge(base: Mapping[str, Any], update: Mapping[str, Any]) -> Config:
    merged = dict(base)
    for key, value in update.items():
        both_nest = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_nest else value
    return merged


def read_config_file(path: Path) -> Config:
    try:
        content = yaml.safe_load(decode(path.read_bytes())) or {}
    except (OSError, yaml.YAMLError) as error:
        raise DelemeraError(f"{path}: cannot be read as YAML: {error}") from error
    if not isinstance(content, dict):
        raise DelemeraError(f"{path}: must hold `key: value` lines. See config/README.md.")
    return content


def _typed(value: Any, schema: Mapping[str, Any]) -> Any:
    """Give values the schema's types: YAML reads 1e-3 as text, and so does `--config` 3."""
    kinds = schema.get("type", [])
    if isinstance(value, Mapping):
        entries = schema.get("properties", {})
        return {key: _typed(item, entries.get(key, {})) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item, schema.get("items", {})) for item in value]
    if value is None and kinds == "object":
        return {}
    if isinstance(value, str) and kinds and "string" not in kinds:
        try:
            value = float(value) if _SCIENTIFIC.fullmatch(value) else yaml.safe_load(value)
        except yaml.YAMLError:
            return value
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    # One spelling for each number, so that 1 and 1.0 are one setting.
    if "integer" in kinds and isinstance(value, float) and value.is_integer():
        return int(value)
    return float(value) if "number" in kinds and type(value) is int else value


def _complete_variant(variant: str | Config, schema: dict[str, Any]) -> Config:
    given = {"name": variant} if isinstance(variant, str) else variant
    if given["name"] in schema["properties"]["normalize"]["enum"]:
        given = {"normalize": given["name"], **given}
    entries = schema["properties"].items()
    return {key: given.get(key, entry.get("default")) for key, entry in entries}


def _conflicts(config: Config) -> list[str]:
    problems = gene_problems(config["search"]["preset"], config["search"]["genes"])
    names = [variant["name"].lower() for variant in config["variants"]]
    problems += [f"two variants are named `{n}`" for n in sorted(set(names)) if names.count(n) > 1]
    if not math.isclose(total := sum(config["chips"]["split"].values()), 1, abs_tol=1e-6):
        problems.append(f"the shares in `chips.split` add up to {total:g}; make them add up to 1")
    if re.search(r"[{}]", config["results"]):
        problems.append("`results`: Snakemake cannot write to a path with braces; choose another")
    return problems


def resolve_config(user: Mapping[str, Any], source: str = "the config") -> Config:
    """Complete `user` with defaults, and with the demo's settings only if it names no scenes."""
    schema = load_schema("config")
    given = _typed(user, schema)
    if given.get("scenes") is None:
        given = merge(_typed(read_config_file(CONFIG_FOLDER / "config.yaml"), schema), given)
    config = merge(defaults(schema), given)
    problems = find_problems(config, schema)
    if not problems:
        variant_schema = schema["properties"]["variants"]["items"]["else"]
        config["variants"] = [_complete_variant(v, variant_schema) for v in config["variants"]]
        problems = _conflicts(config)
    if problems:
        raise list_problems(f"{source} is not valid (config/README.md lists the keys):", problems)
    return config
