"""What to do about a finding: a sentence, and the same change as data where it can be data."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from delemera.core.text import name_some

Value = str | bool | int | float | None
# A closed ring of (longitude, latitude).
Outline = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class VariantChange:
    """Keys to set in one variant, or in all if `variant` is None, and what to take out of it."""

    variant: str | None
    settings: Mapping[str, Value] = field(default_factory=dict)
    drop_steps: tuple[str, ...] = ()
    only_if_normalize: str | None = None
    drop_inputs: tuple[str, ...] = ()

    def describe(self) -> list[str]:
        """Give each step of the change in words."""
        where = "every variant" if self.variant is None else f"variant {self.variant}"
        if self.only_if_normalize:
            where += f" that has `normalize: {self.only_if_normalize}`"
        sets = [f"set {_setting(key, value)} in {where}" for key, value in self.settings.items()]
        steps = [f"take `{step}` out of the `steps` of {where}" for step in self.drop_steps]
        inputs = [f"take `{name}` out of the `inputs` of {where}" for name in self.drop_inputs]
        return sets + steps + inputs


@dataclass(frozen=True)
class Patch:
    """A change to the config and the scene table.

    `settings` is by dotted config key, and `cells` by scene and then column. `exclude` is ground
    to add to a scene's `exclude`.
    """

    settings: Mapping[str, Value] = field(default_factory=dict)
    variants: tuple[VariantChange, ...] = ()
    cells: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    drop_rows: tuple[str, ...] = ()
    exclude: Mapping[str, tuple[Outline, ...]] = field(default_factory=dict)

    @classmethod
    def joining(cls, patches: Sequence[Self]) -> Self:
        """Join the patches of different scenes. Of a setting's values, the largest holds."""
        settings = sorted(setting for patch in patches for setting in patch.settings.items())
        changes = [change for patch in patches for change in patch.variants]
        return cls(
            dict(settings),
            tuple(change for index, change in enumerate(changes) if change not in changes[:index]),
            {scene: cells for patch in patches for scene, cells in patch.cells.items()},
            tuple(sorted({scene for patch in patches for scene in patch.drop_rows})),
            {scene: rings for patch in patches for scene, rings in patch.exclude.items()},
        )

    def describe(self, table: str = "the scene table") -> str:
        """Say which file, and which of its keys or columns, the patch changes."""
        in_config = [f"set {_setting(key, value)}" for key, value in self.settings.items()]
        in_config += [words for change in self.variants for words in change.describe()]
        in_table = self._describe_cells()
        if self.exclude:
            scenes = name_some(sorted(self.exclude))
            in_table.append(f"name that ground's outline in the column `exclude` for {scenes}")
        if self.drop_rows:
            rows = "row" if len(self.drop_rows) == 1 else "rows"
            in_table.append(f"remove the {rows} of {name_some(list(self.drop_rows))}")
        parts = (("the config file", in_config), (table, in_table))
        return " ".join(f"In {file}, {', and '.join(steps)}." for file, steps in parts if steps)

    def _describe_cells(self) -> list[str]:
        by_column: dict[str, dict[str, str]] = {}
        for scene, cells in sorted(self.cells.items()):
            for column, text in cells.items():
                by_column.setdefault(column, {})[scene] = text
        steps = []
        for column, texts in by_column.items():
            if len(set(texts.values())) > 1:
                values = name_some([f"{text} for {scene}" for scene, text in texts.items()])
                steps.append(f"set the column `{column}` to {values}")
            elif text := next(iter(texts.values())):
                steps.append(f"set the column `{column}` to {text} for {name_some(list(texts))}")
            else:
                steps.append(f"empty the column `{column}` for {name_some(list(texts))}")
        return steps


@dataclass(frozen=True)
class Remedy:
    """What to do, in words. `patch` is None where only a person can mend the fault."""

    sentence: str
    patch: Patch | None = None

    @classmethod
    def applying(cls, patch: Patch, advice: str = "", table: str = "the scene table") -> Self:
        """Make the remedy that says the patch in words, followed by `advice`."""
        return cls(f"{patch.describe(table)} {advice}".strip(), patch)

    @classmethod
    def setting_in_variant(cls, variant: str, key: str, value: Value) -> Self:
        """Make the remedy that sets one key of a variant."""
        return cls.applying(Patch(variants=(VariantChange(variant, {key: value}),)))

    @classmethod
    def dropping_steps(cls, variant: str, steps: Sequence[str], advice: str = "") -> Self:
        """Make the remedy that removes steps, named as in the config: `steps.py:clip`."""
        change = VariantChange(variant, drop_steps=tuple(steps))
        return cls.applying(Patch(variants=(change,)), advice)

    @classmethod
    def dropping_inputs(cls, variant: str, inputs: Sequence[str], advice: str = "") -> Self:
        """Make the remedy that removes bands from a variant's `inputs`."""
        change = VariantChange(variant, drop_inputs=tuple(inputs))
        return cls.applying(Patch(variants=(change,)), advice)


# `local` takes each scene's heights and orthos on their own terms.
NORMALIZE_BY_SCENE = Patch(
    variants=(VariantChange(None, {"normalize": "local"}, only_if_normalize="global"),)
)


def _setting(key: str, value: Value) -> str:
    return f"`{key}: {value if isinstance(value, str) else json.dumps(value)}`"
