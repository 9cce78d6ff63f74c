"""A cluster to measure on, and the peak memory of each of its processes."""

import logging
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.harness.isolation import THREAD_CAPS


@contextmanager
def cluster(workers: int = 2, scheduler: str | None = None) -> Iterator:
    """A client (never the default one) of `scheduler`, or of one-thread workers on loopback."""
    from distributed import Client, LocalCluster  # a peer's process should not carry Dask

    if scheduler:
        with Client(scheduler, set_as_default=False) as client:
            yield client
        return
    # Dask lets workers inherit these, and a worker with several BLAS threads fights its peers.
    os.environ.update(dict.fromkeys(THREAD_CAPS, "1"))
    local = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        silence_logs=logging.ERROR,
    )
    with local, Client(local, set_as_default=False) as client:
        yield client


@contextmanager
def peak_memory(client=None) -> Iterator[dict]:
    """A dict that, after the block, has the peak resident GB of "coordinator" and "workers".

    "workers" is a list, and "largest" the peak of any process. Memory that a process held before
    the block counts, so measure in a fresh one. A local scheduler is part of the coordinator.
    """
    _forget_peak()
    if client:
        client.run(_forget_peak)
    peaks = {}
    yield peaks
    peaks["coordinator"] = peak_bytes() / 1e9
    peaks["workers"] = [peak / 1e9 for peak in client.run(peak_bytes).values()] if client else []
    peaks["largest"] = max([peaks["coordinator"], *peaks["workers"]])


def peak_bytes() -> int:
    """This process's peak resident memory, as the kernel records it."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would also count the process that this one was forked from.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def _forget_peak() -> None:
    with suppress(OSError):  # where it cannot be reset, the peak is only overstated
        Path("/proc/self/clear_refs").write_text("5")
