"""The systems that delemera can run on."""

import sys

from delemera.core.errors import DelemeraError


def require_platform() -> None:
    """Raise on Windows, where the first import of a POSIX module would end in a traceback."""
    if sys.platform == "win32":
        raise DelemeraError(
            "delemera needs Linux, and cannot run on Windows. Install it inside the Windows "
            "Subsystem for Linux, which `wsl --install` sets up."
        )
