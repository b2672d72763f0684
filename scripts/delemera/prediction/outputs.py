"""Only delemera's own earlier output is replaced, so that a slip of the hand loses no data."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from delemera.core.errors import InputError
from delemera.geodata.raster.geotiff import tags_of
from delemera.inputs.scene_table import Scene


def tagged(tag: str) -> Callable[[Path], bool]:
    """Make a test of whether a raster has this tag."""
    return lambda path: tag in tags_of(path)


def starts_with(text: str) -> Callable[[Path], bool]:
    """Make a test of whether a file starts with this text."""

    def test(path: Path) -> bool:
        with path.open("rb") as stream:
            return stream.read(len(text.encode())) == text.encode()

    return test


def files_of(scenes: Sequence[Scene]) -> list[str]:
    """List the rasters and the masks that these rows name."""
    masks = [mask for scene in scenes for mask in (scene.water, scene.exclude) if mask]
    return [*(file for scene in scenes for file in scene.rasters), *masks]


def _identity(path: str | Path) -> tuple[int, int]:
    status = Path(path).stat()
    return status.st_dev, status.st_ino


def require_writable(output: Path, remedy: str) -> None:
    """Refuse an output whose nearest existing folder cannot be written in."""
    folder = next(filter(os.path.exists, output.absolute().parents))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(output, f"{folder} is not a folder that you can write in", remedy)


def require_free(
    outputs: Iterable[Path], inputs: Iterable[str], kind: str, is_ours: Callable[[Path], bool]
) -> None:
    """Refuse to replace an input, or a file unless `is_ours`. `kind` names ours in messages."""
    remedy = "Name another output."
    taken = {_identity(file) for file in inputs if os.access(file, os.F_OK)}
    for output in outputs:
        require_writable(output, remedy)
        if not output.exists():
            continue
        if not output.is_file():
            raise InputError(output, "is a folder or a device", remedy)
        if _identity(output) in taken:
            raise InputError(output, "is also an input, which would be lost", remedy)
        if output.stat().st_size and not (os.access(output, os.R_OK) and is_ours(output)):
            cause = f"exists, and is not an earlier {kind}"
            raise InputError(output, cause, "Remove it, or name another output.")
