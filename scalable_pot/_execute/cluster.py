"""Runs tasks on a Dask cluster, and leaves nothing behind on it."""

from __future__ import annotations

import threading
import time
import uuid
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

import dask.config
from dask.base import annotate, get_annotations
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import DataNode
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, Scheduler, get_worker, worker_client
from distributed.comm.core import CommClosedError

from scalable_pot._errors import RunError
from scalable_pot._execute import health, monitor
from scalable_pot._execute.blocks import Blocks, Pieces
from scalable_pot._execute.program import Graph, Node, new_keys
from scalable_pot._execute.progress import log
from scalable_pot._execute.runner import MESSAGE_BYTES, Monitor, Round, Runner

T = TypeVar("T")

_POLL_SECONDS = 0.5
_WAIT_SECONDS = 60
_filters_lock = threading.Lock()  # concurrent runs must restore the warning filters in order


def patience() -> float:
    """How many seconds to wait for a scheduler, or for a cluster that has no workers."""
    return float(parse_timedelta(dask.config.get("scalable-pot.wait", _WAIT_SECONDS)))


class ClusterRunner(Runner):
    is_remote = True

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client
        self._patience = patience()
        self._confined = dask.config.get("scalable-pot.workers", None)
        self._roster = health.Roster(client)
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._alone_since: float | None = None
        self._homes: set[str] = set()  # the workers that tasks have been placed on
        self._id = uuid.uuid4().hex
        self._cleanup = ExitStack()
        with self._explained():
            self._check_connection()
            health.check_scheduler(client)
        if _is_in_a_task():  # whose thread the passes may need, so give it up while waiting
            self._cleanup.enter_context(worker_client())

    @property
    def threads(self) -> int:
        return len(self._seats())

    def require(self, paths: Mapping[str, str], memory: tuple[int, int] = (0, 0)) -> None:
        """Hold every worker to this, also those that join later. See `health.Roster`."""
        self._roster.require(paths, memory)
        with self._explained():
            self._watch_workers()

    def all_see(self, path: str) -> bool:
        self._seats()
        return self._roster.all_see(path)

    def spread(self, values: Sequence[T]) -> Blocks[T]:
        tasks, runs, pieces = self.runs(len(values)), [], []
        for task, worker in zip(tasks, self._deal(len(tasks)), strict=True):
            size = max(MESSAGE_BYTES // max(sizeof(values[block]) for block in task), 1)
            for run in (task[first : first + size] for first in range(0, len(task), size)):
                runs.append(run)
                pieces.append(self._send(list(values[run.start : run.stop]), worker))
        return Pieces(runs, pieces)

    def close(self) -> None:
        with self._cleanup:
            for future in list(self._futures):  # a traceback may still refer to them
                future.release()
            if self.client.status == "running":
                self._roster.close()
            super().close()

    def _monitor(self) -> Monitor:
        return monitor.WorkerMonitor()

    def _send(self, value: object, worker: str) -> Node:
        # Scattered data dies with its worker, whereas a task's result is made again.
        (key,) = new_keys("share", 1)
        with self._explained():
            return self._submit({key: DataNode(key, value)}, [key], {key: worker})[0]

    def _start(self, round: Round) -> Sequence[Node]:
        stage, graph, wanted, work, retries, shares_values = round
        homes = dict(zip(work, self._deal(len(work)), strict=True))
        with (
            self._explained(),
            self.progress.stage(stage, total := sum(work.values())) as report,
            monitor.listening(self.client, work) as blocks_done,
        ):
            with _large_graph_allowed() if shares_values else nullcontext():
                pending = self._submit(graph, [*dict.fromkeys([*wanted, *work])], homes, retries)
            results = pending[: len(wanted)]
            while pending := self._unfinished(pending):
                running = [future.key for future in pending if future.key in work]
                report(total - sum(work[key] - blocks_done[key] for key in running))
            report(total)
        return results

    def _submit(
        self, graph: Graph, keys: Sequence[Any], homes: dict[Any, str], retries: int = 0
    ) -> list[Future[Any]]:
        self._check_connection()
        placement: dict[str, Any] = {}
        if "workers" not in get_annotations():  # the caller's own choice comes first
            placement = self._placement(graph, homes)
        # Dask would pickle a plain dictionary's tasks several times over, only to name the graph.
        layered = HighLevelGraph({self._id: graph}, {self._id: set()})
        with annotate(scalable_pot_run=self._id, **placement):
            futures = self.client.get(layered, list(keys), sync=False, retries=retries)
        self._futures.update(futures)
        return list(futures)

    def _placement(self, graph: Graph, homes: dict[Any, str]) -> dict[str, Any]:
        """Left alone, Dask sends most tasks to whichever worker holds a shared value."""
        fit = list(self._roster.threads)
        self._homes.update(fit)
        if self._roster.has_silent:  # a frozen worker looks idle, and would steal tasks
            return {"workers": fit}

        def workers(key: Any) -> list[str]:
            needs = getattr(graph[key], "dependencies", ()) if key not in homes else [key]
            return [homes[own] for own in needs if own in homes]

        anywhere = fit if self._confined else []
        lookup = {key: workers(key) or anywhere for key in graph}
        return {"workers": partial(_workers_of, lookup), "allow_other_workers": not self._confined}

    def _deal(self, tasks: int) -> list[str]:
        """A worker for each task. The same in every pass, so that held blocks need not move."""
        seats = self._seats()
        return [seats[task % len(seats)] for task in range(tasks)]

    def _seats(self) -> list[str]:
        """A worker's address for each thread, once there is one."""
        with self._explained():
            while not self._roster.threads:
                self._watch_workers()
                time.sleep(0 if self._roster.threads else _POLL_SECONDS)
        threads = self._roster.threads
        return [w for turn in range(max(threads.values())) for w in threads if turn < threads[w]]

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
            present = set(self.client.nthreads())
        except OSError as error:
            raise CommClosedError(error) from error
        if gone := set(self._confined or ()) - present:
            raise RunError(f"worker {min(gone)}, which scalable-pot.workers names, is not there")
        self._roster.update(self._confined or present)
        if self._homes - present:
            self.client.run_on_scheduler(_reschedule_stranded, self._id)
        if self._roster.threads:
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


@contextmanager
def _large_graph_allowed() -> Iterator[None]:
    """A model of size O(m) travels in a graph on purpose, and users can do nothing about it."""
    with _filters_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _workers_of(lookup: Mapping[Any, list[str]], key: Any) -> list[str]:
    return lookup.get(key, [])


def _reschedule_stranded(run: str, dask_scheduler: Scheduler) -> None:
    """A placed task that once had no worker at all would wait for its own for ever."""
    waiting = dask_scheduler.unrunnable
    ours = [task for task in waiting if (task.annotations or {}).get("scalable_pot_run") == run]
    for task in ours:
        task.loose_restrictions = bool(task.worker_restrictions)
    dask_scheduler.transitions({task.key: "processing" for task in ours}, f"reschedule-{run}")


def _is_in_a_task() -> bool:
    try:
        return get_worker() is not None
    except ValueError:
        return False


def _wait(futures: Sequence[Future[Any]], seconds: float) -> None:
    """Until all are done, or one has failed. `distributed.wait` needs a default client."""
    deadline = time.monotonic() + seconds
    with suppress(TimeoutError):
        for future in futures:
            if (left := deadline - time.monotonic()) <= 0:
                return
            if future.status != "finished" and (future.exception(left) or future.cancelled()):
                return
