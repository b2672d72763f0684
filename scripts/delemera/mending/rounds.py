"""Look, patch, and look again, for as long as that uncovers more."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from delemera.audit.findings import Finding
from delemera.audit.fix_summary import Applied, Left
from delemera.audit.remedies import Patch
from delemera.core.errors import DelemeraError
from delemera.core.text import name_some
from delemera.mending.draft import Draft, RefusedError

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
        for found in findings:
            assert found.patch is not None
            try:
                draft = self._patched(found.patch)
            except RefusedError:
                continue  # `left` says why.
            if draft != self.draft:
                self.draft, change = draft, found.patch.describe(draft.table_path.name)
                subject = found.variant or name_some(list(found.scenes))
                logger.info("Mending %s in %s. %s", found.kind, subject, change)
                self.applied.append(
                    Applied(
                        kind=found.kind,
                        scenes=found.scenes,
                        change=change,
                        summary=found.summary,
                        patch=found.patch,
                        round=self.rounds + 1,
                        variant=found.variant,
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

    def _why_left(self, found: Finding) -> str:
        if found.patch is None:
            return "it needs a person"
        try:
            if self._patched(found.patch) != self.draft:
                return f"{_MOST_ROUNDS} rounds were not enough"
        except RefusedError as refusal:
            return str(refusal)
        if not any(_subjects(found) & _subjects(done) for done in self.applied):
            return "its patch changes nothing in this project"
        if found.scenes and found.patch.variants:
            return "its patch only works around it, and the files need a person"
        return "it is still found after its patch"

    def left(self) -> Iterator[Left]:
        for found in self.findings:
            why = self._why_left(found)
            yield Left(found.kind, found.scenes, found.summary, found.remedy, why, found.variant)
