"""One dask worker of a batch job. The search driver starts these with jsrun or srun."""

import argparse
import asyncio
import logging
import signal
import tempfile
from pathlib import Path

import dask
from distributed import Nanny
from distributed.comm import get_address_host
from distributed.utils import get_ip

from delemera.cluster.connect import DASK_SETTINGS, LOOPBACK, security_from
from delemera.cluster.staging import using_node_folder


async def work(scheduler: str, credentials: Path, scratch: str) -> None:
    """Run a worker until the scheduler goes. Its nanny starts it again if it dies."""
    async with Nanny(
        scheduler,
        security=security_from(credentials),
        nthreads=1,
        memory_limit=0,
        host=get_ip(get_address_host(scheduler)),
        protocol="tls",
        death_timeout=300,
        dashboard_address=f"{LOOPBACK}:0",
        local_directory=scratch,
        silence_logs=logging.ERROR,
    ) as nanny:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, lambda: loop.create_task(nanny.close()))
        await nanny.finished()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler")
    parser.add_argument("credentials", type=Path)
    parser.add_argument("node_folder", nargs="?")
    arguments = parser.parse_args()
    logging.getLogger("distributed").setLevel(logging.WARNING)
    with (
        dask.config.set(DASK_SETTINGS),
        using_node_folder(arguments.node_folder),
        tempfile.TemporaryDirectory(prefix="delemera-worker-") as scratch,
    ):
        asyncio.run(work(arguments.scheduler, arguments.credentials, scratch))
