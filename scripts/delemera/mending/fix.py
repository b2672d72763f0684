"""`delemera fix`: look, patch and look again, and then measure the gain."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from delemera.audit.findings import Audit, Finding
from delemera.audit.remedies import Patch
from delemera.config.loading import (
    Config,
    as_config,
    name_of_config,
    read_config_files,
    resolve_settings,
)
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import FilePath
from delemera.core.layout import Layout
from delemera.core.records import as_json, load, save
from delemera.core.text import name_some
from delemera.diagnosis.verdict import Verdict
from delemera.geodata.records import SceneRecord
from delemera.mending.comparison import ComparisonOrder, Gains
from delemera.mending.draft import Draft, RefusedError
from delemera.reporting.fix_summary import MINOR, Applied, FixSummary, Gain, Left, SceneChange
from delemera.reporting.pages import error_maps_digest, write_fix_pages
from delemera.workflow.api import QUICK_CONFIG, LoggedRuns, project_configs
from delemera.workflow.mended_copy import require_unedited
from delemera.workflow.project import load_table

logger = logging.getLogger(__name__)

# Runs a written draft as far as some findings, and returns them.
Look = Callable[[Draft], Sequence[Finding]]
_MOST_ROUNDS = 8


def _mends_error_maps(patch: Patch) -> bool:
    """Such patches go first. Many another finding is only the effect of a wrong error map."""
    return bool(patch.cells) or any(key.startswith("align.") for key in patch.settings)


def _subjects(finding: Finding | Applied) -> set[tuple[str, str | None]]:
    return {(finding.kind, subject) for subject in finding.scenes or [finding.variant]}


@dataclass
class Mending:
    draft: Draft
    findings: Sequence[Finding]
    applied: list[Applied] = field(default_factory=list)
    rounds: int = 0

    def _patched(self, patch: Patch) -> Draft:
        draft = self.draft.patched(patch)
        try:
            _ = draft.settings
        except DelemeraError as error:
            reason = str(error).splitlines()[-1].removeprefix("  - ")
            raise RefusedError(f"the config would not be valid: {reason}") from error
        return draft

    def _apply(self, findings: list[Finding]) -> bool:
        count = len(self.applied)
        for finding in findings:
            assert finding.patch is not None
            try:
                draft = self._patched(finding.patch)
            except RefusedError:
                continue  # `left` says why.
            if draft != self.draft:
                self.draft = draft
                change = finding.patch.describe(draft.table_path.name)
                subject = finding.variant or name_some(list(finding.scenes))
                logger.info("Mending %s in %s. %s", finding.kind, subject, change)
                self.applied.append(
                    Applied(
                        kind=finding.kind,
                        scenes=finding.scenes,
                        change=change,
                        summary=finding.summary,
                        patch=finding.patch,
                        round=self.rounds + 1,
                        variant=finding.variant,
                    )
                )
        return len(self.applied) > count

    def _patch(self) -> bool:
        """Whether anything changed."""
        first = [f for f in self.findings if f.patch and _mends_error_maps(f.patch)]
        second = [f for f in self.findings if f.patch and not _mends_error_maps(f.patch)]
        return self.rounds < _MOST_ROUNDS and (self._apply(first) or self._apply(second))

    def look(self, look: Look) -> None:
        self.draft.write()
        self.findings = look(self.draft)

    def repeat(self, look: Look) -> None:
        while self._patch():
            self.rounds += 1
            self.look(look)

    def _why_left(self, finding: Finding) -> str:
        if finding.minor:
            return MINOR
        if finding.patch is None:
            return "it needs a person"
        try:
            if self._patched(finding.patch) != self.draft:
                return f"{_MOST_ROUNDS} rounds were not enough"
        except RefusedError as refusal:
            return str(refusal)
        if not any(_subjects(finding) & _subjects(done) for done in self.applied):
            return "its patch changes nothing in this project"
        if finding.scenes and finding.patch.variants:
            return "its patch only works around it, and the files need a person"
        return "it is still found after its patch"

    def left(self) -> Iterator[Left]:
        for finding in self.findings:
            why = self._why_left(finding)
            yield Left(
                finding.kind, finding.scenes, finding.summary, finding.remedy, why, finding.variant
            )


@dataclass(frozen=True)
class _Original:
    """The user's project. Its results are brought up to date, as its own next run would do."""

    files: list[Path]
    config: Config
    settings: Settings

    @property
    def layout(self) -> Layout:
        return Layout(Path(self.settings.results))


def _read_project(given: list[Path]) -> _Original:
    files = project_configs(Path(), given)
    config = read_config_files(files)
    settings = resolve_settings(config, name_of_config(files))
    original = _Original(files, config, settings)
    if not files and not (original.layout.root / "demo").is_dir():
        remedy = "Name a folder that `delemera init` made, or give your config with `--configfile`."
        raise InputError(Path.cwd(), "has no config.yaml, and no results of the demo", remedy)
    output = original.layout.fix().resolve()
    for path in [*files, *map(Path, filter(None, [settings.scenes]))]:
        if path.resolve().parent == output:
            remedy = "Copy it out of that folder, and name the copy."
            raise InputError(path, "is where `delemera fix` writes, and would be lost", remedy)
    return original


def _scene_changes(
    scenes: list[str], old: Layout, new: Layout, kept: set[str]
) -> list[SceneChange]:
    def state(layout: Layout, scene: str) -> tuple[float | None, bool]:
        record = SceneRecord.read(layout, scene)
        return record.statistics.known().get("mae"), record.trains

    changes = []
    for scene in scenes:
        before = state(old, scene)
        after = state(new, scene) if scene in kept else (None, False)
        changes.append(SceneChange(scene, before[0], after[0], before[1], after[1]))
    return changes


def _compared_variants(mending: Mending, settings: Settings, chosen: str | None) -> list[str]:
    """The chosen one, and those that were mended by name. CLAHE is the default's last resort."""
    names = list(filter(None, [chosen, *(done.variant for done in mending.applied)]))
    usual = min(settings.variants, key=lambda variant: variant.normalize == "clahe")
    return list(dict.fromkeys(names)) or [usual.name]


def _gains(
    names: list[str], original: _Original, draft: Draft, runs: LoggedRuns
) -> dict[str, Gain]:
    for side, files in (("mended", [draft.config_path]), ("original", original.files)):
        try:
            runs.run(files, "normalize")
        except DelemeraError:
            note = f"the {side} project gives nothing to train on ({runs.log} says why)"
            return {name: Gain(note=note) for name in names}
    logger.info("Training on the old and the mended data, in pairs.")
    save(draft.results.comparison_order(), ComparisonOrder(as_config(original.settings), names))
    runs.run([draft.config_path], "run_comparison")
    return load(Gains, draft.results.gains()).variants


def _first_findings(original: _Original, runs: LoggedRuns) -> tuple[list[Finding], list[Finding]]:
    """The audit's findings, and those that the project's verdict adds if it is up to date."""
    layout = original.layout
    if layout.verdict().exists() and runs.is_up_to_date(original.files, "diagnose"):
        audited = list(Audit.load(layout.audit()).findings)
        return audited, [f for f in load(Verdict, layout.verdict()).findings if f not in audited]
    logger.info("Auditing the project. Snakemake's output goes to %s.", runs.log)
    runs.run(original.files, "audit")
    return list(Audit.load(layout.audit()).findings), []


def _audit(runs: LoggedRuns, draft: Draft) -> Sequence[Finding]:
    logger.info("Auditing the mended copy.")
    runs.run([draft.config_path], "audit")
    return Audit.load(draft.results.audit()).findings


def _diagnose(runs: LoggedRuns, draft: Draft) -> Sequence[Finding]:
    """In quick mode, which the mended config does not keep."""
    logger.info("Diagnosing the mended copy, in quick mode.")
    runs.run([draft.config_path, QUICK_CONFIG], "diagnose")
    return load(Verdict, draft.results.verdict()).findings


def _mend(draft: Draft, original: _Original, runs: LoggedRuns, audit_only: bool) -> Mending:
    audited, diagnosed = _first_findings(original, runs)
    # No audit can say that these have gone.
    for_a_person = [finding for finding in diagnosed if finding.patch is None]
    mending = Mending(draft, audited + diagnosed)
    mending.repeat(lambda patched: [*_audit(runs, patched), *for_a_person])
    if not audit_only:
        mending.look(partial(_diagnose, runs))
        mending.repeat(partial(_diagnose, runs))
    mending.draft.write()
    return mending


def _fix(
    original: _Original, runs: LoggedRuns, audit_only: bool, variant: str | None
) -> FixSummary:
    settings = original.settings
    layout = original.layout
    table = load_table(settings)
    if not table.site_of:
        cause = "no row has a `truth` or an `error_map`, so there is nothing to mend"
        raise InputError(str(settings.scenes), cause, "Name each DSM's LiDAR there.")
    draft = Draft.of(original.config, settings, table, original.files)
    require_unedited([draft.config_path, draft.table_path])
    for stale in (layout.fix_summary(), layout.fix() / "report.html", runs.log):
        stale.unlink(missing_ok=True)
    mending = _mend(draft, original, runs, audit_only)
    draft = mending.draft
    names = _compared_variants(mending, settings, variant)
    answer = [] if audit_only else load(Verdict, draft.results.verdict()).answer
    gains = _gains(names, original, draft, runs)
    kept = load_table(draft.settings).scenes
    first = gains[names[0]]
    return FixSummary(
        applied=mending.applied,
        left=list(mending.left()),
        variant=names[0],
        before=first.before,
        after=first.after,
        gain=first.gain,
        interval=first.interval,
        confidence=settings.diagnose.confidence,
        variants=gains,
        scenes=_scene_changes(list(table.scenes), layout, draft.results, set(kept)),
        error_maps=error_maps_digest(layout, list(table.scenes)),
        answer=answer,
    )


def mend_project(
    folder: FilePath,
    configfiles: Sequence[FilePath],
    cores: int | None,
    audit_only: bool,
    variant: str | None,
    snakemake_options: Sequence[str],
) -> tuple[FixSummary, Path]:
    """The summary, and the folder that it is in, from the project's folder."""
    if not Path(folder).is_dir():
        raise InputError(Path(folder), "is not a folder", "Name the one that holds config.yaml.")
    if cores is not None and cores < 1:
        raise DelemeraError(f"`cores` is {cores}. Make it 1 or more.")
    given = [Path(path).absolute() for path in configfiles]
    with chdir(folder):
        original = _read_project(given)
        layout = original.layout
        names = [variant.name for variant in original.settings.variants]
        if variant is not None and variant not in names:
            raise DelemeraError(f"There is no variant `{variant}`. Name one of {', '.join(names)}.")
        options = ["--cores", str(cores or "all"), *snakemake_options]
        runs = LoggedRuns(options, layout.fix() / "snakemake.log")
        summary = _fix(original, runs, audit_only, variant)
        save(layout.fix_summary(), summary)
        write_fix_pages(layout, summary)
        return summary, layout.fix()


def fix(
    folder: FilePath = ".",
    *,
    configfiles: Sequence[FilePath] = (),
    cores: int | None = None,
    audit_only: bool = False,
    variant: str | None = None,
    snakemake_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Mend a copy of the project in `folder`, under `results/fix`, and return its summary.json.

    `configfiles` lie over the folder's config.yaml. With `audit_only`, the copy is not diagnosed.
    The gain is measured for `variant`. None of the user's files is changed. Bad input raises
    `DelemeraError`. docs/findings.md has the rest.
    """
    summary, _ = mend_project(folder, configfiles, cores, audit_only, variant, snakemake_options)
    return as_json(summary)
