"""How a setting is declared. Per-scene jobs import this, so it uses no validation library."""

import copy
from dataclasses import field
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")

PLAIN_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$"
PLAIN_NAMES = r"^[A-Za-z0-9_][A-Za-z0-9_.-]*(,[A-Za-z0-9_][A-Za-z0-9_.-]*)*$"
ABSOLUTE_PATH = r"^[/$]"
FILE_AND_NAME = r"^(.+\.py|[\w.]+):\w+$"
NETWORK = r"^(unet|tiramisu|(.+\.py|[\w.]+):\w+)$"
PATTERNS_IN_WORDS = {
    NETWORK: "`unet`, `tiramisu`, `file.py:name` or `package.module:name`",
    FILE_AND_NAME: "`file.py:name` or `package.module:name`",
    PLAIN_NAME: "made of letters, digits, dots, hyphens and underscores",
    PLAIN_NAMES: "a name, or several with commas and no spaces between them",
    ABSOLUTE_PATH: "an absolute path",
}


class Section:
    """The base of each frozen dataclass of settings."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}


def setting(default: T, meaning: str, shown: str | None = None, **limits: object) -> T:
    """Declare a field of a section. `limits` are pydantic's, such as `ge`, `lt` and `pattern`.

    The reference gives `meaning`, and `shown` in place of a default that needs words.
    """
    metadata: dict[str, Any] = {"description": meaning, "shown": shown, **limits}
    if isinstance(default, list | dict):
        metadata["json_schema_extra"] = {"default": default}
        return field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


def subsection(kind: type[T]) -> T:
    """Declare a field that is a section itself."""
    return field(default_factory=kind)
