"""Stamps decide what reruns, through nothing but the rules' own inputs, outputs and params.

Each stage has one more input: a flag file, which this run has just written. If the stage's stamp is
up to date, the flag is `ancient`. Otherwise it is newer than the results, and Snakemake makes them
again. The stamp is one more output, so Snakemake removes it before the job and after a failure.
"""

import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, is_dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Protocol

from delemera.core.files import atomic
from delemera.core.layout import Layout
from delemera.core.records import digest
from delemera.core.stamps import VERSIONS, Recipe, Stamp, Stamps
from delemera.workflow.stages import rules_of_target

_FOLDER = Path(".snakemake/delemera")
# Snakemake names it as the reason for a job.
_FLAG = _FOLDER / "stamp_is_out_of_date"
_WILDCARD = re.compile(r"\{(\w+)\}")


class Wildcards(Protocol):
    """Snakemake's, which also has each wildcard as an attribute."""

    def items(self) -> Iterable[tuple[str, str]]: ...


def _to_json(value: object) -> object:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"A rule's param must be JSON, a path, a set or a dataclass, not {value!r}")


def _filled(pattern: str, wildcards: Mapping[str, str]) -> str:
    return _WILDCARD.sub(lambda match: wildcards[match[1]], pattern)


def _as_regex(pattern: str) -> re.Pattern[str]:
    """Turn an output pattern into a regex, with a named group for each wildcard."""
    # The parts are text and the names of wildcards, by turns.
    parts = _WILDCARD.split(pattern)
    pieces = [
        f"(?P<{part}>[^/]+)" if place % 2 else re.escape(part) for place, part in enumerate(parts)
    ]
    return re.compile("".join(pieces))


class Recipes:
    """Reads what each job depends on from its rule. `rules` is the Snakefile's."""

    def __init__(self, layout: Layout, rules: object) -> None:
        self._layout = layout
        self._rules = rules
        self._params: dict[str, Mapping[str, object]] = {}
        self._known: dict[tuple[str, ...], Recipe] = {}
        self._maker_of = cache(self._find_maker)

    def declare(self, rule: str, params: Mapping[str, object]) -> None:
        """Record a rule's params. Each is a value, or a function of the wildcards."""
        self._params[rule] = params

    def _outputs(self, rule: str) -> list[str]:
        """The patterns of a rule's results, and then of its stamp."""
        return [str(file) for file in getattr(self._rules, rule).output]

    @cached_property
    def _patterns(self) -> list[tuple[re.Pattern[str], str]]:
        """A regex for each output of each stage, and the pattern of that stage's first result."""
        stages = [self._outputs(rule) for rule in self._params if rule in VERSIONS]
        return [(_as_regex(output), outputs[0]) for outputs in stages for output in outputs]

    def _find_maker(self, file: str) -> str | None:
        """The first result of the job that makes this file, if a stage does."""
        for regex, first in self._patterns:
            match = regex.fullmatch(file)
            if match:
                return self._layout.name_of(_filled(first, match.groupdict()))
        return None

    def _inputs(self, rule: str, wildcards: Wildcards) -> Iterator[str]:
        declared = getattr(self._rules, rule).input
        values = dict(wildcards.items())
        for item in declared:
            if isinstance(item, str | Path):
                yield _filled(str(item), values)
            elif item is not declared.stamp_flag:
                files = item(wildcards)
                yield from map(str, [files] if isinstance(files, str | Path) else files)

    def _make(self, rule: str, wildcards: Wildcards) -> Recipe:
        values = dict(wildcards.items())
        results = [_filled(output, values) for output in self._outputs(rule)[:-1]]
        params = {
            name: param(wildcards) if callable(param) else param
            for name, param in self._params[rule].items()
        }
        makers = {file: self._maker_of(file) for file in self._inputs(rule, wildcards)}
        return Recipe(
            rule=rule,
            version=VERSIONS[rule],
            results=[self._layout.name_of(result) for result in results],
            params=json.loads(json.dumps(params, default=_to_json)),
            files=[file for file, maker in makers.items() if maker is None],
            after=sorted({maker for maker in makers.values() if maker}),
        )

    def of(self, rule: str, wildcards: Wildcards) -> Recipe:
        """Give the recipe of one job."""
        key = (rule, *(value for _, value in sorted(wildcards.items())))
        if key not in self._known:
            self._known[key] = self._make(rule, wildcards)
        return self._known[key]

    def up_to_date(self) -> dict[str, Stamp]:
        """Give the stamps of this run's jobs that are up to date, as is every job upstream."""
        stamps = Stamps(self._layout)
        recipes = {recipe.results[0]: recipe for recipe in self._known.values()}

        @cache
        def is_current(name: str) -> bool:
            recipe = recipes.get(name)
            if recipe is None or stamps.why_out_of_date(recipe):
                return False
            return all(map(is_current, recipe.after))

        return {name: stamp for name in filter(is_current, recipes) if (stamp := stamps.get(name))}


class Flag:
    """The input file that makes a job run. `tell` is told why a stamped result is out of date."""

    def __init__(self, layout: Layout, tell: Callable[[str], object]) -> None:
        self._layout = layout
        self._stamps = Stamps(layout)
        self._tell = cache(tell)

    @cached_property
    def path(self) -> Path:
        """The flag, written once a run, and with new content, or Snakemake would ignore it."""
        _FOLDER.mkdir(parents=True, exist_ok=True)
        _FLAG.write_text(f"{time.time_ns()}\n", encoding="utf-8")
        return _FLAG

    def is_raised_for(self, recipe: Recipe, is_forced: bool) -> bool:
        """Tell whether a job must run, because its stamp is out of date or the user asks."""
        why = self._stamps.why_out_of_date(recipe)
        if why is None and not is_forced:
            return False
        name = recipe.results[0]
        if why and self._stamps.get(name):
            self._tell(f"{self._layout.root / name} is out of date: {why}.")
        self._backdate(name)
        return True

    def _backdate(self, name: str) -> None:
        """Make a job's outputs older than the flag, if another machine's clock dated them ahead."""
        now = self.path.stat().st_mtime
        stamp = self._layout.stamp(name)
        output = stamp if stamp.exists() else self._layout.root / name
        if output.exists() and output.stat().st_mtime >= now:
            os.utime(output, (now - 1, now - 1))


def forced_rules(settings: Any) -> set[str]:
    """Give the rules of the stages that `--forcerun` or `--force` names in `DAGSettings`.

    Snakemake itself would force only the rule `align`, which names the results and makes none.
    """
    names = {*settings.forcerun, *(settings.targets if settings.forcetargets else ())}
    return {rule for name in names for rule in rules_of_target(name)}


def kept_for_jobs(content: object, is_dry_run: bool) -> str:
    """Write JSON that is too long for a command line, and give its path. A dry run writes none."""
    text = json.dumps(content)
    path = _FOLDER / "orders" / f"{digest(text)}.json"
    if not (is_dry_run or path.exists()):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Batch jobs on other nodes may write the same file at once.
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    return str(path)


def lift_default_rate_limit(settings: Any) -> None:
    """Remove the default limit from Snakemake's `SchedulingSettings`. A user's own stays.

    The default limit on job starts is never reached, and takes up to a core to enforce: each pass
    of the scheduler arms a timer for another, so after a few hundred jobs it never rests. No option
    lifts the limit, and a long timespan would keep Snakemake from ending.
    """
    limit = getattr(settings, "max_jobs_per_timespan", None)
    if limit and (limit.max_jobs, limit.timespan) == (100, 1):
        settings.max_jobs_per_timespan = None


def keep_angle_brackets(workflow: Any) -> None:
    """Stop Snakemake from reading `<word>` in a scene's id as a path variable."""
    workflow.pathvars.apply = lambda path: path


def _lacks_stamp(layout: Layout, result: Path) -> bool:
    return result.exists() and not layout.stamp(result.relative_to(layout.root)).exists()


def upgrade_warnings(layout: Layout, sites: list[str]) -> list[str]:
    """Warn if results with no stamp are about to be made again."""
    results = [*map(layout.truth, sites), layout.verdict()]
    if not any(_lacks_stamp(layout, result) for result in results):
        return []
    return [
        f"{layout.root} holds results with no stamp to say what made them, as after an upgrade. "
        "They are made again. Searches and their models stay in search/*/runs, and any verdict "
        f"and report are copied to {layout.before_upgrade()} first."
    ]


def keep_unstamped_answer(layout: Layout) -> None:
    """Copy aside a verdict and a report that have no stamp, before they are made again."""
    for result in (layout.verdict(), layout.report()):
        kept = layout.before_upgrade() / result.name
        if _lacks_stamp(layout, result) and not kept.exists():
            with atomic(kept) as partial:
                shutil.copy2(result, partial)
