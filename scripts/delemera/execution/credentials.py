"""TLS credentials for one run. A dask port runs any code that is sent to it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed import Security

_PREFIX = ".credentials-"


def security_from(folder: Path) -> Security:
    """Both ends of every connection must show this certificate."""
    certificate, key = str(folder / "certificate.pem"), str(folder / "key.pem")
    roles = ("client", "scheduler", "worker")
    return Security(
        require_encryption=True,
        tls_ca_file=certificate,
        **{f"tls_{role}_cert": certificate for role in roles},
        **{f"tls_{role}_key": key for role in roles},
    )


@contextmanager
def fresh_credentials(parent: Path) -> Iterator[Path]:
    """A folder that only the user can read. The caller holds the lock on `parent`."""
    for stale in parent.glob(f"{_PREFIX}*"):
        shutil.rmtree(stale, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).absolute()
    try:
        made = Security.temporary()
        for name, text in (("certificate", made.tls_ca_file), ("key", made.tls_client_key)):
            (folder / f"{name}.pem").touch(mode=0o600)
            (folder / f"{name}.pem").write_text(text)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
