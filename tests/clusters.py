from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def local_client(workers, threads=1):
    """A client, never the default one, of real worker processes on loopback."""
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client
