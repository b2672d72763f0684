"""Whether the driver takes hundreds of workers over TLS, from a low limit on open files.

python -m benchmarks.many_workers [--workers 600] [--soft-limit 1024]

The workers are dask's own, but share a few processes and train nothing. Each answers one task.
"""

import argparse
import asyncio
import json
import logging
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask
import psutil
from distributed import Worker

from delemera.cluster.connect import (
    DASK_SETTINGS,
    LOOPBACK,
    fresh_credentials,
    security_from,
    start_scheduler,
)

_WORKERS_A_PROCESS = 150
# So many workers in one process would spend it on watching themselves.
_QUIET = {
    "distributed.admin.tick.interval": "60s",
    "distributed.admin.system-monitor.interval": "60s",
    "distributed.worker.memory.monitor-interval": "60s",
}


async def _serve(address: str, credentials: Path, count: int) -> None:
    workers = [
        await Worker(
            address,
            security=security_from(credentials),
            nthreads=1,
            memory_limit=0,
            host=LOOPBACK,
            protocol="tls",
            dashboard=False,
            dashboard_address=f"{LOOPBACK}:0",
            local_directory=str(credentials.parent),
        )
        for _ in range(count)
    ]
    await asyncio.gather(*(worker.finished() for worker in workers))


def serve(address: str, credentials: str, count: str) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    logging.disable(logging.WARNING)
    with dask.config.set(DASK_SETTINGS | _QUIET):
        asyncio.run(_serve(address, Path(credentials), int(count)))


def measure(workers: int = 600, soft_limit: int = 1024) -> dict[str, float]:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard))
    program = "import sys; from benchmarks.many_workers import serve; serve(*sys.argv[1:])"
    counts = [min(_WORKERS_A_PROCESS, left) for left in range(workers, 0, -_WORKERS_A_PROCESS)]
    with (
        tempfile.TemporaryDirectory() as folder,
        fresh_credentials(Path(folder)) as credentials,
        start_scheduler(credentials, LOOPBACK, remote_workers=workers) as (client, _),
    ):
        command = [sys.executable, "-c", program, client.scheduler.address, str(credentials)]
        hosts = [subprocess.Popen([*command, str(count)]) for count in counts]
        try:
            start = time.process_time()
            # `wait_for_workers` would fetch every worker's metrics ten times a second.
            while len(client.nthreads()) < workers:
                if any(host.poll() is not None for host in hosts):
                    sys.exit("A process of workers has ended.")
                time.sleep(0.5)
            tasks = [client.submit(str, at, workers=[at]) for at in client.nthreads()]
            answered = [at for at in client.gather(tasks) if at.startswith("tls://")]
            return {
                "answered_over_tls": len(set(answered)),
                "open_files": psutil.Process().num_fds(),
                "raised_limit": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
                "driver_cpu_seconds": time.process_time() - start,
            }
        finally:
            for host in hosts:
                host.kill()
                host.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=600)
    parser.add_argument("--soft-limit", type=int, default=1024)
    arguments = vars(parser.parse_args())
    print(json.dumps(arguments | measure(**arguments), indent=2))


if __name__ == "__main__":
    main()
