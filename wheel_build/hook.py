"""Put the workflow inside the wheel's package, laid out as it is in the repository."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_HOME = "delemera/_workflow"
_PARTS = ("Snakefile", "rules", "scripts/*.py", "config", "profiles", "envs")


class WorkflowHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        root, included = Path(self.root), build_data["force_include"]
        for path in (path for part in _PARTS for path in root.glob(part)):
            included[str(path)] = f"{_HOME}/{path.relative_to(root)}"
        included[str(root / "wheel_build/library_link.py")] = f"{_HOME}/scripts/delemera.py"
