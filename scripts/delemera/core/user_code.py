"""The user's own steps and networks: finding their files, keeping a copy, and running that copy.

Training runs the copy, so an edit cannot change a search that is under way, and a worker needs
no particular working folder.
"""

import ast
import hashlib
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

from delemera.core import limits
from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import atomic
from delemera.core.records import digest
from delemera.core.text import nearest

T = TypeVar("T")


class UserCodeError(DelemeraError):
    """A fault in a step or a network. It says nothing about the data."""


@dataclass(frozen=True)
class Code:
    """`use` is as the config spells it. `file` is its place in the copy, or None if installed."""

    use: str
    file: str | None
    arguments: dict[str, Any] = field(default_factory=dict)


def _module_files(name: str, folder: Path) -> list[Path]:
    """List the files that importing `name` from this folder would run."""
    parts = name.split(".")
    stems = [folder.joinpath(*parts[: count + 1]) for count in range(len(parts))]
    files = [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py"))]
    return [file for file in files if file.is_file()]


def _named_files(file: Path, root: Path) -> tuple[list[Path], list[Path]]:
    """Find the modules under `root` that a file imports, and the data files that it names."""
    modules: list[Path] = []
    texts: list[Path] = []
    with suppress(SyntaxError, ValueError):  # Running the file reports these, with the line.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules += [f for alias in node.names for f in _module_files(alias.name, root)]
            elif isinstance(node, ast.ImportFrom):
                folder = file.absolute().parents[node.level - 1] if node.level else root
                for alias in node.names:
                    modules += _module_files(f"{node.module or ''}.{alias.name}".strip("."), folder)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                texts.append(Path(node.value))
    relative = [text for text in texts if not text.is_absolute()]
    # A file may be opened from the working folder, or from beside the code.
    places = [place for text in relative for place in (text, file.parent / text)]
    return modules, list(filter(_is_data_file, places))


def _is_data_file(path: Path) -> bool:
    return path.suffix not in ("", ".py") and os.path.isfile(path)  # noqa: PTH113 (never raises)


def _place_in_copy(file: Path, root: Path) -> str:
    file = file.resolve()
    root = root.resolve()
    if file.is_relative_to(Path.cwd()):
        return file.relative_to(Path.cwd()).as_posix()
    inside = file.relative_to(root) if file.is_relative_to(root) else file.name
    return f"elsewhere/{digest(str(root))[:8]}/{inside}"


def _installed_file(module: str) -> Path | None:
    """Find an installed module's file, without importing anything."""
    spec = None
    folders = None
    for part in module.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or [])
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


class CodeFiles:
    """The files behind some `use`s, and those of the user's folder that they import."""

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}
        self._installed: dict[str, bytes] = {}

    def add(self, use: str, arguments: dict[str, Any]) -> Code:
        """Collect the files behind one `use` and its arguments, and say where the copy has them."""
        where = use.rpartition(":")[0]
        if where.endswith(".py"):
            file = Path(where).expanduser()
            if not file.is_file():
                remedy = f"`{use}` is taken from the working folder, {Path.cwd()}; correct it."
                raise InputError(where, "no such file", remedy)
            self._follow(file, file.parent)
            return Code(use, _place_in_copy(file, file.parent), self._with_data(arguments))
        for file in (local := _module_files(where, Path())):
            self._follow(file, Path())
        if not local and (installed := _installed_file(where)):
            self._installed[where] = installed.read_bytes()
        return Code(use, None, self._with_data(arguments))

    def _follow(self, file: Path, root: Path) -> None:
        place = _place_in_copy(file, root)
        if place not in self.contents:
            self.contents[place] = file.read_bytes()
            modules, data_files = _named_files(file, root)
            for module in modules:
                self._follow(module, root)
            for data in data_files:
                self._add_data(data, root)

    def _add_data(self, file: Path, root: Path) -> str:
        if file.stat().st_size > limits.CODE_DATA_BYTES:
            cause = f"is over the limit of {limits.CODE_DATA_BYTES // 2**20} MB for a step's data"
            raise InputError(file, cause, "Give a raster as a `band_NAME` column.")
        place = _place_in_copy(file, root)
        self.contents[place] = file.read_bytes()
        return place

    def _with_data(self, value: T) -> T:
        """Collect each file that arguments name, and rename it to its place in the copy."""
        changed: object = value
        if isinstance(value, dict):
            changed = {key: self._with_data(item) for key, item in value.items()}
        elif isinstance(value, list):
            changed = list(map(self._with_data, value))
        elif isinstance(value, str) and _is_data_file(file := Path(os.path.expanduser(value))):  # noqa: PTH111
            changed = self._add_data(file, file.parent)
        return cast(T, changed)

    @property
    def digest(self) -> str | None:
        """A hash of all the files' names and contents, or None if there are none."""
        files = (self.contents | self._installed).items()
        sums = {name: hashlib.sha256(content).hexdigest() for name, content in files}
        return digest(sums) if sums else None

    def copy_to(self, folder: Path) -> None:
        """Write the collected files into a folder, unless it exists."""
        if self.contents and not folder.exists():
            with atomic(folder) as partial:
                for place, content in self.contents.items():
                    (partial / place).parent.mkdir(parents=True, exist_ok=True)
                    (partial / place).write_bytes(content)


# Two copies may hold modules of one name, so only the latest is importable.
_importable: list[str] = []


def _make_importable(folder: Path) -> None:
    for old in _importable:
        with suppress(ValueError):
            sys.path.remove(old)
        for name, module in list(sys.modules.items()):
            spec = vars(module).get("__spec__") if isinstance(module, ModuleType) else None
            places = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
            if any(place and Path(place).is_relative_to(old) for place in places):
                del sys.modules[name]
    _importable[:] = [str(folder)]
    sys.path.insert(0, str(folder))
    invalidate_caches()


@contextmanager
def _without_bytecode() -> Iterator[None]:
    """Write no bytecode meanwhile, since the copy must hold only what a person can read."""
    before = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def _import(code: Code, folder: Path) -> ModuleType:
    if code.file is None:
        _make_importable(folder)
        return import_module(code.use.rpartition(":")[0])
    file = folder / code.file
    _make_importable(file.parent)
    name = f"user_{digest(str(file))}"
    spec = spec_from_file_location(name, file, loader=SourceFileLoader(name, str(file)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


# While `following_data` is on: the copy whose code is running, if any is.
_watching: list[Path | None] = []
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr", "/lib", sys.prefix, sys.base_prefix)


def _refuse_stray_file(event: str, arguments: tuple[object, ...]) -> None:
    if event != "open" or not _watching or not _watching[-1]:
        return
    name, _, flags = arguments
    if not isinstance(name, str | Path) or cast(int, flags) & (os.O_WRONLY | os.O_RDWR):
        return
    file = Path(name).absolute()
    is_library = any(part.startswith(".") or part == "site-packages" for part in file.parts)
    is_carried = any(map(file.is_relative_to, [str(_watching[-1]), *_SYSTEM_FOLDERS]))
    if _is_data_file(file) and file.suffix != ".pyc" and not (is_library or is_carried):
        raise PermissionError(
            f"it opens {file}, which a saved model could not carry. Pass that file's name in `with`"
        )


# Python cannot remove a hook, so it is added only once.
_add_hook = cache(sys.addaudithook)


@contextmanager
def following_data() -> Iterator[None]:
    """Refuse, meanwhile, any code that reads a file which is not in its copy."""
    _add_hook(_refuse_stray_file)
    _watching.append(None)
    try:
        yield
    finally:
        _watching.pop()


@contextmanager
def _watched(folder: Path) -> Iterator[None]:
    before = _watching[-1:]
    _watching[-1:] = [folder] if before else []
    try:
        yield
    finally:
        _watching[-1:] = before


class LoadedCode:
    """A function or class from the copy in `folder`."""

    def __init__(self, code: Code, folder: Path) -> None:
        self.code = code
        self._folder = folder.absolute()
        self._definition = code.use.rpartition(":")[0]
        copied = (file for file in self._folder.rglob("*") if file.is_file())
        self._has_data = any(file.suffix not in (".py", ".pyc") for file in copied)
        with self.blamed(), _without_bytecode():
            module = _import(code, self._folder)
        name = code.use.rpartition(":")[2]
        definition = getattr(module, name, None)
        if not callable(definition):
            meant = nearest(name, vars(module), 0.6)
            raise self.error(
                f"there is no function or class `{name}` there",
                f"Did you mean `{meant}`?" if meant else "Correct the name in the config.",
            )
        self.object: Any = definition
        with suppress(AttributeError):
            function = getattr(definition, "__code__", None) or definition.__call__.__code__
            # A module's `__call__` is torch's own.
            if Path(function.co_filename).is_relative_to(self._folder):
                self._definition = self._place(function.co_filename, function.co_firstlineno)

    def _place(self, file: str, line: int | None) -> str:
        path = Path(file)
        shown = path.relative_to(self._folder) if path.is_relative_to(self._folder) else path
        return f"{shown}, line {line}"

    def error(self, cause: str, remedy: str, place: str | None = None) -> UserCodeError:
        """Make an error that names a place in the user's code, by default its definition."""
        return UserCodeError(f"{place or self._definition} (`{self.code.use}`): {cause}. {remedy}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn an exception into a message with the user's own file and line.

        Code with data files runs in the copy, where their names lead to their copies.
        """
        try:
            with chdir(self._folder) if self._has_data else nullcontext(), _watched(self._folder):
                yield
        except (UserCodeError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            frames = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
            if isinstance(error, SyntaxError):
                frames.append((error.filename or "", error.lineno))
            own = [frame for frame in frames if Path(frame[0]).is_relative_to(self._folder)]
            cause = f"{type(error).__name__}: {getattr(error, 'msg', error)}".rstrip(".")
            place = self._place(*own[-1]) if own else None
            raise self.error(cause, "Mend the code, or its `with`.", place) from error
