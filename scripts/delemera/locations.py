"""Where the workflow's own files are, in a checkout or in an installed wheel."""

from pathlib import Path

LIBRARY = Path(__file__).resolve().parent
_IN_WHEEL = LIBRARY / "_workflow"
WORKFLOW = _IN_WHEEL if _IN_WHEEL.is_dir() else LIBRARY.parents[1]
SCRIPTS = WORKFLOW / "scripts"
SNAKEFILE = WORKFLOW / "Snakefile"
