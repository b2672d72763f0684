"""Where the workflow's own files are, in a checkout or in an installed wheel."""

from os import PathLike
from pathlib import Path

LIBRARY = Path(__file__).resolve().parent
_IN_WHEEL = LIBRARY / "_workflow"
WORKFLOW = _IN_WHEEL if _IN_WHEEL.is_dir() else LIBRARY.parents[1]
SCRIPTS = WORKFLOW / "scripts"
SNAKEFILE = WORKFLOW / "Snakefile"


BASE = "base"
# In place of a model, for a fusion that needs none.
MEDIAN = "median"
BASE_MODEL = LIBRARY / "model" / BASE
MODEL_DESCRIPTION = "model.json"
MODEL_WEIGHTS = "weights.safetensors"


def model_folder(name: str | PathLike[str]) -> Path:
    """Find the folder of a model. A user's own folder called `base` comes before the base model."""
    is_base = name == BASE and not Path(BASE, MODEL_DESCRIPTION).exists()
    return BASE_MODEL if is_base else Path(name)
