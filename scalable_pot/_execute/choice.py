"""Chooses where a call runs: on its client's cluster, or else on this process's threads."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from scalable_pot._errors import InputError
from scalable_pot._execute.runner import Runner
from scalable_pot._execute.threads import ThreadRunner

if TYPE_CHECKING:
    from distributed import Client

_make_runner: ContextVar[Callable[[], Runner] | None] = ContextVar("make_runner", default=None)


def choose_runner(client: Client | None) -> Runner:
    """A new runner for one call. Without a client, Dask's default one serves, if there is one."""
    if (make_runner := _make_runner.get()) is not None:
        return make_runner()
    if client is None and "distributed" not in sys.modules:  # no import, so no client
        return ThreadRunner()
    from distributed import Client, default_client

    from scalable_pot._execute.cluster import ClusterRunner

    if client is None:
        try:
            client = default_client()
        except ValueError:
            return ThreadRunner()
    if not isinstance(client, Client) or client.asynchronous:
        raise InputError(f"client must be a synchronous distributed.Client, not {client!r}")
    return ClusterRunner(client)


@contextmanager
def running_on(make_runner: Callable[[], Runner]) -> Iterator[None]:
    """Every call that this thread makes inside the block gets its runner from `make_runner`."""
    token = _make_runner.set(make_runner)
    try:
        yield
    finally:
        _make_runner.reset(token)
