"""Ctrl-C and SIGTERM, which reach the coordinator as exceptions so that it can clean up."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from multiprocessing import resource_tracker


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is how batch queues and Kubernetes ask a job to stop."""


def terminate_like_ctrl_c() -> AbstractContextManager[None]:
    def terminate(_: int) -> None:
        raise Terminated

    return _handling(signal.SIGTERM, terminate)


@contextmanager
def interruptions_deferred() -> Iterator[None]:
    """For starting a cluster, which Dask cannot close half-way."""
    caught: list[int] = []
    with (
        _handling(signal.SIGINT, caught.append),
        _handling(signal.SIGTERM, caught.append),
        _children_deaf_to_ctrl_c(),
    ):
        yield
    if caught:
        signal.raise_signal(caught[0])


@contextmanager
def _children_deaf_to_ctrl_c() -> Iterator[None]:
    """A terminal signals every process. Threads started here, and their children, block it."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # its launch would lift the block
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _handling(number: signal.Signals, handler: Callable[[int], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(number, lambda received, _: handler(received))
    try:
        yield
    finally:
        signal.signal(number, previous)
