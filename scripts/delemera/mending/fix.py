"""`delemera fix`: look, patch and look again, and then measure the gain."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from delemera.audit.findings import Audit, Finding, Patch
from delemera.config.loading import as_config, name_of_config, read_config_files, resolve_settings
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
    """A draft, the findings that it still has, and the patches that made it."""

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
        """Write the draft, and take its findings from `look`."""
        self.draft.write()
        self.findings = look(self.draft)

    def repeat(self, look: Look) -> None:
        """Patch and look again, until no patch changes the draft."""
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
        """Give each finding that remains, with the reason."""
        for f in self.findings:
            yield Left(f.kind, f.scenes, f.summary, f.remedy, self._why_left(f), f.variant)


def _scene_changes(scenes: list[str], draft: Draft) -> Iterator[SceneChange]:
    def state(layout: Layout, scene: str) -> tuple[float | None, bool]:
        record = SceneRecord.read(layout, scene)
        return record.statistics.known().get("mae"), record.trains

    kept = load_table(draft.settings).scenes
    for scene in scenes:
        before = state(draft.layout, scene)
        after = state(draft.results, scene) if scene in kept else (None, False)
        yield SceneChange(scene, before[0], after[0], before[1], after[1])


def _compared_variants(mending: Mending, settings: Settings, chosen: str | None) -> list[str]:
    """The chosen one, and those that were mended by name. CLAHE is the default's last resort."""
    names = list(filter(None, [chosen, *(done.variant for done in mending.applied)]))
    usual = min(settings.variants, key=lambda variant: variant.normalize == "clahe")
    return list(dict.fromkeys(names)) or [usual.name]


class _Project:
    """The user's project. Its results are brought up to date, as its own next run would do."""

    def __init__(self, given: list[Path], snakemake_options: list[str]) -> None:
        self.files = project_configs(Path(), given)
        self.config = read_config_files(self.files)
        self.settings = resolve_settings(self.config, name_of_config(self.files))
        self.layout = Layout(Path(self.settings.results))
        self.runs = LoggedRuns(snakemake_options, self.layout.fix() / "snakemake.log")
        if not self.files and not (self.layout.root / "demo").is_dir():
            raise InputError(
                Path.cwd(),
                "has no config.yaml, and no results of the demo",
                "Name a folder that `delemera init` made, or give your config with `--configfile`.",
            )
        for path in [*self.files, *map(Path, filter(None, [self.settings.scenes]))]:
            if path.resolve().parent == self.layout.fix().resolve():
                remedy = "Copy it out of that folder, and name the copy."
                raise InputError(path, "is where `delemera fix` writes, and would be lost", remedy)

    def _first_findings(self) -> tuple[list[Finding], list[Finding]]:
        """Give the audit's findings, and those that the verdict adds if it is up to date."""
        diagnosed: list[Finding] = []
        if self.layout.verdict().exists() and self.runs.is_up_to_date(self.files, "diagnose"):
            diagnosed = load(Verdict, self.layout.verdict()).findings
        else:
            logger.info("Auditing the project. Snakemake's output goes to %s.", self.runs.log)
            self.runs.run(self.files, "audit")
        audited = list(Audit.load(self.layout.audit()).findings)
        return audited, [finding for finding in diagnosed if finding not in audited]

    def _audit(self, draft: Draft) -> Sequence[Finding]:
        logger.info("Auditing the mended copy.")
        self.runs.run([draft.config_path], "audit")
        return Audit.load(draft.results.audit()).findings

    def _diagnose(self, draft: Draft) -> Sequence[Finding]:
        """Diagnose in quick mode, which the mended config does not keep."""
        logger.info("Diagnosing the mended copy, in quick mode.")
        self.runs.run([draft.config_path, QUICK_CONFIG], "diagnose")
        return load(Verdict, draft.results.verdict()).findings

    def _mend(self, draft: Draft, audit_only: bool) -> Mending:
        audited, diagnosed = self._first_findings()
        # No audit can say that these have gone.
        for_a_person = [finding for finding in diagnosed if finding.patch is None]
        mending = Mending(draft, audited + diagnosed)
        mending.repeat(lambda patched: [*self._audit(patched), *for_a_person])
        if not audit_only:
            mending.look(self._diagnose)
            mending.repeat(self._diagnose)
        mending.draft.write()
        return mending

    def _gains(self, names: list[str], draft: Draft) -> dict[str, Gain]:
        for side, files in (("mended", [draft.config_path]), ("original", self.files)):
            try:
                self.runs.run(files, "normalize")
            except DelemeraError:
                note = f"the {side} project gives nothing to train on ({self.runs.log} says why)"
                return {name: Gain(note=note) for name in names}
        logger.info("Training on the old and the mended data, in pairs.")
        save(draft.results.comparison_order(), ComparisonOrder(as_config(self.settings), names))
        self.runs.run([draft.config_path], "run_comparison")
        return load(Gains, draft.results.gains()).variants

    def fix(self, audit_only: bool, variant: str | None) -> FixSummary:
        """Mend a copy, and measure what that gains in `variant`."""
        settings = self.settings
        layout = self.layout
        table = load_table(settings)
        if not table.site_of:
            cause = "no row has a `truth` or an `error_map`, so there is nothing to mend"
            raise InputError(str(settings.scenes), cause, "Name each DSM's LiDAR there.")
        draft = Draft.of(self.config, settings, table, self.files)
        require_unedited([draft.config_path, draft.table_path])
        for stale in (layout.fix_summary(), layout.fix() / "report.html", self.runs.log):
            stale.unlink(missing_ok=True)
        mending = self._mend(draft, audit_only)
        draft = mending.draft
        names = _compared_variants(mending, settings, variant)
        answer = [] if audit_only else load(Verdict, draft.results.verdict()).answer
        gains = self._gains(names, draft)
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
            scenes=list(_scene_changes(list(table.scenes), draft)),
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
    """Do what `fix` does, and give the summary and its folder, relative to `folder`."""
    if not Path(folder).is_dir():
        raise InputError(Path(folder), "is not a folder", "Name the one that holds config.yaml.")
    if cores is not None and cores < 1:
        raise DelemeraError(f"`cores` is {cores}. Make it 1 or more.")
    given = [Path(path).absolute() for path in configfiles]
    with chdir(folder):
        project = _Project(given, ["--cores", str(cores or "all"), *snakemake_options])
        names = [variant.name for variant in project.settings.variants]
        if variant is not None and variant not in names:
            raise DelemeraError(f"There is no variant `{variant}`. Name one of {', '.join(names)}.")
        summary = project.fix(audit_only, variant)
        save(project.layout.fix_summary(), summary)
        write_fix_pages(project.layout, summary)
        return summary, project.layout.fix()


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
