"""The `delemera` command, which is also `python -m delemera`."""

import sys

from delemera.core.errors import DelemeraError
from delemera.core.platform import require_platform


def main() -> None:
    """Run the command, unless this system lacks what its modules import."""
    try:
        require_platform()
    except DelemeraError as error:
        sys.exit(f"Error: {error}")
    from delemera.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()
