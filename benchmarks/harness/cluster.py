"""A cluster to measure on."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.harness.isolation import THREAD_CAPS


@contextmanager
def cluster(workers: int = 2, threads: int = 1) -> Iterator:
    """A client (never the default one) of worker processes on loopback, with no memory limit."""
    from distributed import Client, LocalCluster  # a peer's process should not carry Dask

    # Dask lets workers inherit these, and a worker with several BLAS threads fights its peers.
    os.environ.update(dict.fromkeys(THREAD_CAPS, "1"))
    local = LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        memory_limit=None,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        silence_logs=logging.ERROR,
    )
    with local, Client(local, set_as_default=False) as client:
        yield client
