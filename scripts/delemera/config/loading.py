"""The user's config, validated and completed with defaults."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass, replace
from functools import reduce
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails
from typing_extensions import is_typeddict

from delemera.config import CONFIG_FOLDER
from delemera.config.genes import gene_problems
from delemera.config.section import PATTERNS_IN_WORDS
from delemera.config.settings import Settings
from delemera.config.variants import (
    NAMED_NORMALIZATIONS,
    CodeChoice,
    EvolvingChoice,
    NetworkChoice,
    Variant,
)
from delemera.core.errors import DelemeraError, InputError, list_problems
from delemera.core.records import as_json, parse
from delemera.core.text import nearest
from delemera.targets.kinds import Surface

# The config as YAML gives it, and as Snakemake holds it.
Config = dict[str, Any]
_KEY_OF_FIELD = {"arguments": "with"}
_SCIENTIFIC = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
DURATIONS = (
    ("cluster", "walltime"),
    ("search", "time_limit"),
    ("search", "timeout"),
    ("search", "worker_wait"),
)
# Each gives days, hours, minutes and seconds.
_SPELLINGS = (
    r"()(\d+):([0-5]\d):([0-5]\d)",
    r"(\d+)-(\d+)(?::([0-5]\d)(?::([0-5]\d))?)?",
    r"(?=\d)(?:(\d+) ?d)? ?(?:(\d+(?:\.\d+)?) ?h)? ?(?:(\d+) ?m(?:in)?)? ?(?:(\d+) ?s)?",
)


def _in_minutes(text: str) -> int | str:
    """Give whole minutes for text such as `2:00:00`, `1-12` or `1h30m`, or else the text."""
    for spelling in _SPELLINGS:
        match = re.fullmatch(spelling, text.strip().lower())
        if match:
            days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
            return math.ceil(round(1440 * days + 60 * hours + minutes + seconds / 60, 6))
    return text


def _entry(content: object, section: str, key: str) -> object:
    values = content.get(section) if isinstance(content, Mapping) else None
    return values.get(key) if isinstance(values, Mapping) else None


def restore_durations(config: dict[str, Any], files: Iterable[str | Path]) -> None:
    """Put back the text that `files` hold, where YAML read 2:00:00 as 7200, or 030 as 24."""
    contents = [yaml.load(Path(file).read_bytes(), yaml.BaseLoader) for file in files]
    for section, key in DURATIONS:
        texts = [text for content in contents if (text := _entry(content, section, key))]
        typed = str(texts[-1]) if texts else ""
        is_misread = re.fullmatch(r"\d+(:\d+)+|0\d+", typed)
        if is_misread and _entry(config, section, key) == yaml.safe_load(typed):
            config[section][key] = typed


def refuse_lost_keys(files: Iterable[str | Path]) -> None:
    """Refuse a file that repeats a section and so loses a key: YAML keeps only the last."""
    for file in files:
        root = yaml.compose(Path(file).read_bytes(), yaml.BaseLoader)
        kept = yaml.load(Path(file).read_bytes(), yaml.BaseLoader)
        for section, entries in root.value if isinstance(root, yaml.MappingNode) else []:
            for key, _ in entries.value if isinstance(entries, yaml.MappingNode) else []:
                if _entry(kept, section.value, key.value) is None:
                    cause = (
                        f"`{section.value}` is given twice, so `{key.value}` on line "
                        f"{key.start_mark.line + 1} would be ignored"
                    )
                    raise InputError(file, cause, "Put all of its keys in one place.")


def merge(base: Mapping[str, Any], update: Mapping[str, Any]) -> Config:
    """Lay one config over another. Sections are merged, and any other value is replaced."""
    merged = dict(base)
    for key, value in update.items():
        both_nest = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_nest else value
    return merged


def read_config_file(path: Path) -> Config:
    """Read a YAML config, with durations as they were typed. Nothing is validated yet."""
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise DelemeraError(f"{path}: cannot be read as YAML: {error}") from error
    if not isinstance(content, dict):
        raise DelemeraError(f"{path}: must hold `key: value` lines. See config/README.md.")
    refuse_lost_keys([path])
    restore_durations(content, [path])
    return content


def read_config_files(paths: Iterable[Path]) -> Config:
    """Read several configs, and lay each over those before it."""
    return reduce(merge, map(read_config_file, paths), {})


def name_of_config(paths: Iterable[str | Path]) -> str:
    """Name, for a message, the config that these files make up."""
    return " + ".join(map(str, paths)) or "The config"


def _keys_of(kind: Any) -> dict[str, Any]:
    """Give the type of each key of a section, and nothing for any other type."""
    keys = get_type_hints(kind) if is_dataclass(kind) or is_typeddict(kind) else {}
    keys.pop("__pydantic_config__", None)
    return {_KEY_OF_FIELD.get(name, name): of_key for name, of_key in keys.items()}


def _without_none(kind: Any) -> Any:
    others = [member for member in get_args(kind) if member is not NoneType]
    return others[0] if len(others) == 1 and NoneType in get_args(kind) else kind


def _numbers_read(value: Any) -> Any:
    """Turn text such as 1e-3 into numbers in the user's own arguments, since YAML does not."""
    if isinstance(value, Mapping):
        return {key: _numbers_read(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_numbers_read(item) for item in value]
    return float(value) if isinstance(value, str) and _SCIENTIFIC.fullmatch(value) else value


def _spelt_out(value: Any, kind: Any) -> Any:
    """Undo YAML's and `--config`'s short forms. Numbers given as text are left to pydantic."""
    plain = _without_none(kind)
    if plain is not kind:
        if value is None or (plain is not str and str(value).lower() in ("null", "~", "")):
            return None
        kind = plain
    if kind is Variant:
        if value == Surface.name:
            value = {"name": value, "target": value}
        value = {"name": value, "normalize": value} if isinstance(value, str) else value
        if isinstance(value, Mapping) and value.get("name") in NAMED_NORMALIZATIONS:
            value = {"normalize": value["name"], **value}
        if isinstance(value, Mapping) and value.get("target") == Surface.name:
            value = {"normalize": "local", **value}
    if kind in (CodeChoice, EvolvingChoice, NetworkChoice):
        value = {"use": value} if isinstance(value, str) else _numbers_read(value)
    keys = _keys_of(kind)
    if keys and isinstance(value, Mapping):
        return {key: _spelt_out(item, keys.get(key)) for key, item in value.items()}
    if value is None and (keys or get_origin(kind) is dict):
        return {}
    if get_origin(kind) in (list, tuple):
        if value is None:
            return []
        items = value if isinstance(value, list | tuple) else [value]
        return [_spelt_out(item, get_args(kind)[0]) for item in items]
    if isinstance(value, bool) and kind in (int, float):
        return str(value)  # Or it would pass as 1.
    return _numbers_read(value) if kind is int else value


def _describe(error: ErrorDetails) -> str:
    *path, last = error["loc"]
    place = ".".join(map(str, error["loc"]))
    if error["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        kind: Any = Settings
        for part in path:
            kind = get_args(kind)[0] if isinstance(part, int) else _keys_of(kind).get(part)
            kind = _without_none(kind)
        close = nearest(str(last), _keys_of(kind), cutoff=0.6)
        if close is None:
            return f"unknown key `{place}`; the keys there are {', '.join(_keys_of(kind))}"
        meant = ".".join(map(str, [*path, close]))
        return f"unknown key `{place}`; did you mean `{meant}`?"
    clock = re.fullmatch(r"\s*(\d+):(\d\d)\s*", str(error["input"]))
    if clock and error["loc"] in DURATIONS:
        first, second = map(int, clock.groups())
        return (
            f"`{place}`: {error['input']} is hours and minutes to LSF, but minutes and seconds to "
            f"Slurm. Write {first}h{second:02d}m or {first}m{second:02d}s"
        )
    if error["type"] == "string_pattern_mismatch":
        words = PATTERNS_IN_WORDS[error["ctx"]["pattern"]]
        return f"`{place}`: {error['input']!r} must be {words}"
    if error["type"] == "value_error":
        return f"`{place}`: {error['ctx']['error']}"
    if error["type"] == "missing":
        return f"`{place}` is missing"
    if error["type"] in ("dataclass_type", "dict_type"):
        return f"`{place}`: {error['input']!r} should be `key: value` pairs"
    rule = error["msg"].removeprefix("Input ").replace("valid tuple", "valid list")
    return f"`{place}`: {error['input']!r} {rule[0].lower()}{rule[1:]}"


def _conflicts(settings: Settings) -> list[str]:
    problems = gene_problems(settings.search.preset, settings.search.genes)
    names = [variant.name.lower() for variant in settings.variants]
    problems += [f"two variants are named `{n}`" for n in sorted(set(names)) if names.count(n) > 1]
    problems += [
        f"variant `{variant.name}` explores, and the strategy `grid` cannot; choose another"
        for variant in settings.variants
        if variant.explores and settings.search_of(variant).strategy == "grid"
    ]
    if "{" in settings.results or "}" in settings.results:
        problems.append("`results`: Snakemake cannot write to a path with braces; choose another")
    return problems


def _with_homes_expanded(settings: Settings) -> Settings:
    expand = os.path.expanduser  # Path.expanduser raises on `~x`, which may be a folder's name.
    geoid = settings.reproject.geoid
    files: dict[str, Any] = settings.fuse.files
    return replace(
        settings,
        scenes=settings.scenes and expand(settings.scenes),
        results=expand(settings.results),
        reproject=replace(settings.reproject, geoid=geoid and expand(geoid)),
        fuse=replace(settings.fuse, **{key: expand(path) for key, path in files.items()}),
    )


def resolve_settings(user: Mapping[str, Any], source: str = "the config") -> Settings:
    """Complete `user` with defaults, and with the demo's settings only if it names no scenes."""
    given = _spelt_out(user, Settings)
    if given.get("scenes") is None:
        given = merge(_spelt_out(read_config_file(CONFIG_FOLDER / "config.yaml"), Settings), given)
    for section, key in DURATIONS:
        if isinstance(text := _entry(given, section, key), str):
            given[section][key] = _in_minutes(text)
    try:
        settings = parse(Settings, given)
        problems = _conflicts(settings)
    except ValidationError as error:
        # A list whose only item is refused is also called too short, which is no help.
        errors = [e for e in error.errors() if e["type"] != "too_short" or len(e["input"]) < 1]
        problems = [_describe(problem) for problem in errors or error.errors()]
    if problems:
        raise list_problems(f"{source} is not valid (config/README.md lists the keys):", problems)
    return _with_homes_expanded(settings)


def as_config(settings: Settings) -> Config:
    """Turn the settings into plain values. Resolving those again changes nothing."""
    config = as_json(settings)
    for variant in config["variants"]:
        others = (variant[key] for key in ("network", "loss", "augment"))
        for choice in [*variant["steps"], *filter(None, others)]:
            choice["with"] = choice.pop("arguments")
    return config


def as_pasted(variant: Variant) -> str:
    """Write a variant as YAML that a config can take, with only the keys that matter."""
    (given,) = as_config(Settings(variants=(variant,)))["variants"]
    usual = as_json(Variant(""))
    shown = {k: v for k, v in given.items() if v != usual[k] or k == "normalize"}
    for choice in [*shown.get("steps", []), *(v for v in shown.values() if isinstance(v, dict))]:
        for key in [key for key in choice if not choice[key]]:
            del choice[key]
    return yaml.safe_dump({"variants": [shown]}, sort_keys=False, default_flow_style=None)


def config_warnings(user: Mapping[str, Any]) -> list[str]:
    """Warn of variants whose name suggests a normalisation, and that set no `normalize`."""
    names = [
        variant["name"]
        for variant in user.get("variants", [])
        if isinstance(variant, Mapping) and "normalize" not in variant
    ]
    warnings = []
    for name in names:
        words = [word.lower() for word in re.split(r"[_.-]", name)]
        meant = next(
            filter(None, (nearest(word, NAMED_NORMALIZATIONS, 0.8) for word in words)), None
        )
        if meant not in (None, "global", name):
            warnings.append(
                f"variant `{name}` is normalised globally, since its name is not exactly `{meant}`."
                f" Add `normalize: {meant}` to it, or `normalize: global` to keep it so."
            )
    return warnings
