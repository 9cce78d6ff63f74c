"""How a long task on a cluster reports its progress, and learns that it is no longer wanted."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from distributed import Client, get_worker

from scalable_pot._execute.program import Key

_TOPIC = "scalable-pot-progress"
_SECONDS_BETWEEN_EVENTS = 1.0

# A client has one handler per topic, which all runs in this process share.
_subscribed: WeakSet[Client] = WeakSet()
_blocks_done: dict[Any, int] = {}


class WorkerMonitor:
    def __init__(self) -> None:
        self._reported: dict[Key, float] = {}

    def __call__(self, key: Key, blocks_done: int) -> None:
        worker, now = get_worker(), time.monotonic()
        # Dask cannot stop a running task, and ours may have minutes of blocks left.
        if (task := worker.state.tasks.get(key)) is None or task.state == "cancelled":
            raise CancelledError
        if now - self._reported.setdefault(key, now) >= _SECONDS_BETWEEN_EVENTS:
            self._reported[key] = now
            worker.log_event(_TOPIC, [*key, blocks_done])


@contextmanager
def listening(client: Client, work: Mapping[Any, int]) -> Iterator[Mapping[Any, int]]:
    """Yields a mapping that has, at any time, the blocks that each of these tasks has reported."""
    if client not in _subscribed:
        client.subscribe_topic(_TOPIC, _record)
        _subscribed.add(client)
    _blocks_done.update(dict.fromkeys(work, 0))
    try:
        yield _blocks_done
    finally:
        for key in work:
            del _blocks_done[key]


def _record(event: tuple[float, Any]) -> None:
    _, (name, index, blocks_done) = event
    if (name, index) in _blocks_done:
        _blocks_done[name, index] = blocks_done
