"""List the input files with their checksums."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.inputs.checksums import write_checksums


def main(job: Any) -> None:
    write_checksums(Path(job.output[0]), job.params.files["paths"])


run_rule(main, globals())
