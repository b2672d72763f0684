"""Digests of code, settings and files, which decide what is out of date."""

import ast
import hashlib
import json
import os
import re
from functools import cache
from pathlib import Path

from delemera.core.locations import LIBRARY, SCRIPTS

_COMPILING_MODULE = "delemera.network.tiramisu.compiled.kernels"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _file_of(module: str) -> Path:
    top = LIBRARY.parent if module.startswith("delemera.") else SCRIPTS
    return top / f"{module.replace('.', '/')}.py"


def _c_code(folder: Path) -> str:
    texts = (path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.[ch]")))
    return " ".join(re.sub(r"/\*.*?\*/", " ", " ".join(texts), flags=re.DOTALL).split())


@cache
def _read(module: str) -> tuple[str, frozenset[str]]:
    """A module's code without comments or docstrings, and the library modules it imports."""
    tree = ast.parse(_file_of(module).read_text(encoding="utf-8"))
    imported: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            imported.update([node.module, *(f"{node.module}.{a.name}" for a in node.names)])
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (
            ast.get_docstring(node) is not None
        ):
            node.body = node.body[1:] or [ast.Pass()]
    ours = (name for name in imported if name.startswith("delemera.") and _file_of(name).is_file())
    compiled = _c_code(_file_of(module).parent) if module == _COMPILING_MODULE else ""
    return ast.unparse(tree) + compiled, frozenset(ours)


def modules_used_by(*modules: str) -> set[str]:
    """These modules or scripts, and every library module that they import, however indirectly."""
    found: set[str] = set()
    waiting = set(modules)
    while waiting:
        module = waiting.pop()
        found.add(module)
        waiting |= _read(module)[1] - found
    return found


def code_digest(*modules: str) -> str:
    return digest({module: _read(module)[0] for module in modules_used_by(*modules)})


def file_stamps(files: list[str]) -> str:
    """Changes with a file's size or time, even to an older time, which Snakemake would miss."""
    statuses = [(file, Path(file).stat()) for file in files if os.access(file, os.R_OK)]
    return digest([(file, status.st_size, status.st_mtime_ns) for file, status in statuses])
