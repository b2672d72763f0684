"""Snakemake, run on the original project or on a draft."""

import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from delemera.audit.findings import Audit, Finding
from delemera.core.errors import DelemeraError
from delemera.core.files import write_text
from delemera.core.job import BRIEF
from delemera.core.locations import SNAKEFILE
from delemera.core.records import load
from delemera.diagnosis.verdict_record import Verdict
from delemera.mending.draft import Draft

logger = logging.getLogger(__name__)
_SHOWN_LINES = 50


@dataclass(frozen=True)
class WorkflowRuns:
    """`options` are Snakemake's own. Its output is added to `log`."""

    options: Sequence[str]
    log: Path

    def _command(self, configs: Sequence[Path]) -> list[str]:
        files = ["--configfile", *(str(path.absolute()) for path in configs)] if configs else []
        snakemake = [sys.executable, "-m", "snakemake", "--snakefile", str(SNAKEFILE)]
        return [*snakemake, *self.options, *files]

    def is_up_to_date(self, configs: Sequence[Path], target: str) -> bool:
        command = [*self._command(configs), "--dry-run", "--", target]
        ended = subprocess.run(command, capture_output=True, check=False)
        return b"Nothing to be done" in ended.stdout + ended.stderr

    def run(self, configs: Sequence[Path], targets: Sequence[str]) -> None:
        command = [*self._command(configs), "--", *targets]
        self.log.parent.mkdir(parents=True, exist_ok=True)
        # So that the cause of a failure is near the log's end.
        brief = os.environ | {BRIEF: "1"}
        with self.log.open("a", encoding="utf-8") as log:
            ended = subprocess.run(command, stdout=log, stderr=log, env=brief, check=False)
        if ended.returncode:
            heading = f"The workflow stopped before `{' '.join(targets)}`. {self.log} ends:"
            lines = self.log.read_text(encoding="utf-8", errors="replace").splitlines()
            raise DelemeraError("\n".join([heading, *lines[-_SHOWN_LINES:]]))

    def audit(self, draft: Draft) -> Sequence[Finding]:
        logger.info("Auditing the mended copy.")
        self.run([draft.config_path], ["audit"])
        return Audit.load(draft.results.audit()).findings

    def diagnose(self, draft: Draft) -> Sequence[Finding]:
        """In quick mode, which the mended config does not keep."""
        logger.info("Diagnosing the mended copy, in quick mode.")
        write_text(quick := draft.layout.fix() / "quick.yaml", "diagnose: {quick: true}\n")
        self.run([draft.config_path, quick], ["diagnose"])
        return load(Verdict, draft.results.verdict()).findings
