"""Preloaded by the workers of the local cluster."""

import signal


def dask_setup(worker: object) -> None:
    # A terminal sends Ctrl-C to every process. Only the coordinator acts, and stops them in order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
