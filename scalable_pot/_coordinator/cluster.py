"""Runs tasks on a Dask cluster, and leaves nothing behind on it."""

import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

import dask.config
import distributed
from dask.task_spec import DataNode
from distributed import Client, Future, KilledWorker

from scalable_pot._coordinator.blocks import Graph, Node, Shared
from scalable_pot._coordinator.runner import Runner, name_tasks
from scalable_pot._errors import RunError

T = TypeVar("T")

_RETRIES = 2
_POLL_SECONDS = 0.5


class ClusterRunner(Runner):
    def __init__(self, client: Client, patience: float = 60.0) -> None:
        """`patience` is how many seconds a pass waits while the cluster has no workers."""
        super().__init__()
        self.client = client
        self.patience = patience
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()

    def share(self, value: T) -> Shared[T]:
        # Scattered data dies with its worker, whereas a task's result is made again.
        tasks = name_tasks("share", [DataNode(None, value)])
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            (future,) = self._submit(tasks, list(tasks))
        return Shared(future)

    def close(self) -> None:
        for future in list(self._futures):  # a traceback may still refer to them
            future.release()
        super().close()

    def _submit(self, graph: Graph, keys: Sequence[Any]) -> list[Future[Any]]:
        futures = self.client.get(dict(graph), list(keys), sync=False, retries=_RETRIES)
        self._futures.update(futures)
        return list(futures)

    def _start(
        self, stage: str, graph: Graph, keys: Sequence[Any], counted: Sequence[Any]
    ) -> Sequence[Node]:
        wanted = list(dict.fromkeys([*keys, *counted]))
        with self.progress.stage(stage, len(counted)) as report:
            pending = self._submit(graph, wanted)
            results, staffed = pending[: len(keys)], time.monotonic()
            while pending:
                with suppress(TimeoutError, distributed.client.FuturesCancelledError):
                    self.client.sync(distributed.client._wait, pending, timeout=_POLL_SECONDS)
                self._fetch([future for future in pending if future.status in _FAILED][:1])
                # Dropping a finished future lets the workers free its summary once it is folded.
                pending = [future for future in pending if future.status != "finished"]
                report(max(len(counted) - len(pending), 0))
                if not pending or self._has_workers():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > self.patience:
                    raise RunError(f"the cluster has had no workers for {self.patience:g} s")
        return results

    def _has_workers(self) -> bool:
        return bool(self.client.nthreads())

    def _fetch(self, nodes: Sequence[Node]) -> list[Any]:
        try:
            return list(self.client.gather(list(nodes))) if nodes else []
        except KilledWorker as error:
            raise RunError(f"workers keep dying on {error.task}; is memory short?") from error


_FAILED = ("error", "cancelled")
