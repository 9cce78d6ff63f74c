"""Runs tasks on a Dask cluster, and leaves nothing behind on it."""

import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import dask.config
from dask.task_spec import DataNode
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker
from distributed.comm.core import CommClosedError

from scalable_pot._errors import RunError
from scalable_pot._execute import health
from scalable_pot._execute.allocator import reuse_memory
from scalable_pot._execute.blocks import Graph, Node, Shared
from scalable_pot._execute.progress import log
from scalable_pot._execute.runner import Runner, name_tasks

T = TypeVar("T")

_RETRIES = 2
_POLL_SECONDS = 0.5
_WAIT_SECONDS = 60


def patience() -> float:
    """How many seconds to wait for a scheduler, or for a cluster that has no workers."""
    return float(parse_timedelta(dask.config.get("scalable-pot.wait", _WAIT_SECONDS)))


class ClusterRunner(Runner):
    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client
        self._patience = patience()
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._paths: dict[str, str] = {}
        self._memory = (0, 0)
        self._checked: set[str] = set()
        self._alone_since: float | None = None
        with self._explained():
            self._check_connection()
            health.check_scheduler(client)

    @property
    def threads(self) -> int:
        with self._explained():
            return sum(self.client.nthreads().values())

    def require(self, paths: Mapping[str, str], memory: tuple[int, int] = (0, 0)) -> None:
        """Hold every worker to this, also those that join later. See `health`."""
        self._paths.update(paths)
        self._memory = max(self._memory[0], memory[0]), max(self._memory[1], memory[1])
        self._checked.clear()
        with self._explained():
            self._watch_workers()

    def share(self, value: T) -> Shared[T]:
        # Scattered data dies with its worker, whereas a task's result is made again.
        tasks = name_tasks("share", [DataNode(None, value)])
        with self._explained():
            (future,) = self._submit(tasks, list(tasks))
        return Shared(future)

    def close(self) -> None:
        for future in list(self._futures):  # a traceback may still refer to them
            future.release()
        if self._checked and self.client.status == "running":
            self._set_allocators(reuse=False)
        super().close()

    def _set_allocators(self, reuse: bool) -> None:
        with suppress(OSError):  # only speed depends on it
            self.client.run(reuse_memory, reuse, on_error="ignore")

    def _submit(self, graph: Graph, keys: Sequence[Any]) -> list[Future[Any]]:
        self._check_connection()
        # Shared values and the core's flows travel in graphs on purpose, and are bounded.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            futures = self.client.get(dict(graph), list(keys), sync=False, retries=_RETRIES)
        self._futures.update(futures)
        return list(futures)

    def _start(
        self, stage: str, graph: Graph, keys: Sequence[Any], counted: Sequence[Any]
    ) -> Sequence[Node]:
        wanted = list(dict.fromkeys([*keys, *counted]))
        with self._explained(), self.progress.stage(stage, len(counted)) as report:
            pending = self._submit(graph, wanted)
            results = pending[: len(keys)]
            while pending := self._unfinished(pending):
                report(max(len(counted) - len(pending), 0))
            report(len(counted))
        return results

    def _fetch(self, nodes: Sequence[Node]) -> list[Any]:
        futures: list[Any] = list(nodes)
        with self._explained():
            while any(future.status != "finished" for future in futures):  # lost with a worker
                self._unfinished(futures)
            return list(self.client.gather(futures))

    def _unfinished(self, futures: list[Future[Any]]) -> list[Future[Any]]:
        """Wait a moment. Dropping a finished future lets its worker free it once it is used."""
        _wait(futures, _POLL_SECONDS)
        self._watch_workers()  # first, since an unfit worker explains a failed task
        for future in futures:
            if future.status in ("error", "cancelled"):
                self.client.gather(future)
        return [future for future in futures if future.status != "finished"]

    def _watch_workers(self) -> None:
        self._check_connection()
        try:
            workers = set(self.client.nthreads())
        except OSError as error:
            raise CommClosedError(error) from error
        if newcomers := workers - self._checked:
            health.check_workers(self.client, newcomers, self._paths, self._memory)
            self._checked |= newcomers
            self._set_allocators(reuse=True)
        if workers:
            self._alone_since = None
        elif self._alone_since is None:
            self._alone_since = time.monotonic()
            log.info("Waiting up to %g s for a worker", self._patience)
        elif time.monotonic() - self._alone_since > self._patience:
            raise RunError(
                f"the cluster has had no workers for {self._patience:g} s; "
                "start some, or allow a batch queue more time with --wait"
            )

    def _check_connection(self) -> None:
        if self.client.status != "running":
            raise CommClosedError(f"the client is {self.client.status}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise RunError(f"workers keep dying on {error.task}; is memory short?") from error
        except (CancelledError, CommClosedError) as error:
            cause = " ".join(str(error).split())
            raise RunError(f"lost the scheduler, or it cancelled the run: {cause}") from error


def _wait(futures: Sequence[Future[Any]], seconds: float) -> None:
    """Until all are done, or one has failed. `distributed.wait` needs a default client."""
    deadline = time.monotonic() + seconds
    with suppress(TimeoutError):
        for future in futures:
            if (left := deadline - time.monotonic()) <= 0:
                return
            if future.status != "finished" and (future.exception(left) or future.cancelled()):
                return
