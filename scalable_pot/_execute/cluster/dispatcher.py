"""Places a run's tasks on the usable workers, and ends a run that those keep waiting too long."""

from __future__ import annotations

import threading
import time
import uuid
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from dask.base import annotate, get_annotations
from dask.highlevelgraph import HighLevelGraph
from distributed import Client, Future

from scalable_pot._errors import RunError, log
from scalable_pot._execute import internals
from scalable_pot._execute.blocks import Graph, new_keys
from scalable_pot._execute.cluster.workers import (
    POLL_SECONDS,
    Roster,
    ask_scheduler,
    check_connection,
    check_seconds,
    patience,
)
from scalable_pot._execute.passes import RETRIES

_filters_lock = threading.Lock()  # concurrent runs must restore the warning filters in order


class Dispatcher:
    """A seat is one thread of a usable worker, and goes by that worker's address."""

    def __init__(self, client: Client) -> None:
        self.client, self.roster = client, Roster(client)
        self._id = uuid.uuid4().hex
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._request_for_a_worker: Future[Any] | None = None
        self._homes: set[str] = set()  # the workers that may have been given tasks
        self._usable: set[str] = set()  # as of the last `watch`
        self._alone_since: float | None = None
        self.note_progress()

    def ask(self, call: Callable[[], Any]) -> Any:
        return ask_scheduler(self.client, call)

    def seats(self) -> list[str]:
        """All of them, taking the workers in turn. Waits until there is one."""
        self.note_progress()  # no task has been waiting
        if time.monotonic() - self.roster.updated > POLL_SECONDS:
            self.watch()
        while not self.roster.threads:
            self.watch()
            time.sleep(0 if self.roster.threads else POLL_SECONDS)
        return _in_turn(self.roster.threads)

    def deal(self, tasks: int) -> list[str]:
        """A seat for each task. The same in every pass, so that held blocks need not move."""
        seats = self.seats()
        return [seats[task % len(seats)] for task in range(tasks)]

    def free_seats(self, *, may_queue: bool) -> list[str]:
        """Those without a task of anyone's. With `may_queue`, all if each has just one."""
        if get_annotations().keys() & {"workers", "resources"}:
            return []  # the caller has reserved the run for some workers
        assigned, threads = self.ask(self.client.processing), self.roster.threads
        free = {w: threads[w] - len(assigned[w]) for w in threads if w in assigned}
        if may_queue and not any(free.values()):
            return _in_turn(threads)
        return _in_turn(free)

    def submit(self, graph: Graph, keys: Sequence[Any], homes: dict[Any, str]) -> list[Future[Any]]:
        """Compute the keys. The tasks in `homes` go to those workers, and retry by themselves."""
        check_connection(self.client)
        self._homes.update(self.roster.threads)
        annotations = {
            internals.RUN_ANNOTATION: self._id,
            "retries": partial(_look_up, dict.fromkeys(homes, 0), RETRIES),
            **self._placement(graph, homes),
        }
        # Dask would pickle a plain dictionary's tasks several times over, only to name the graph.
        layered = HighLevelGraph({self._id: graph}, {self._id: set()})
        with annotate(**annotations), _large_graph_allowed():
            futures = self.client.get(layered, list(keys), sync=False)
        self._futures.update(futures)
        return list(futures)

    def note_progress(self) -> None:
        """Deadlines count from the last time that a block was finished."""
        self._stalled_since = self._moved_at = time.monotonic()
        self._evacuated_at: float | None = None

    def watch(self) -> None:
        """Look at the workers: move tasks that theirs cannot run, or give up in time."""
        self.roster.update()
        usable, now = set(self.roster.threads), time.monotonic()
        has_changed, self._usable = usable != self._usable, usable
        if not usable:
            self._wait_for_a_worker()
            return
        self._alone_since = None
        self._homes |= usable  # one that has joined may have stolen tasks
        if not self._homes - usable:
            return
        unwell = [*self.roster.paused, *self.roster.silent]
        if unwell and self._evacuated_at is None and now - self._stalled_since > check_seconds():
            # Only once, since a block that makes its worker fall silent would move for ever.
            self._evacuated_at = now
            self._move_tasks(unwell)
        elif has_changed or now - self._moved_at > check_seconds():
            self._move_tasks([])
        if self._evacuated_at is not None and now - self._evacuated_at > check_seconds():
            self._refuse_to_wait_for_unwell()

    def close(self) -> None:
        for future in list(self._futures):  # a traceback may still refer to them
            future.release()
        if self.client.status == "running":
            self.roster.close()

    def _placement(self, graph: Graph, homes: dict[Any, str]) -> dict[str, Any]:
        """Left alone, Dask sends most tasks to whichever worker holds a shared value."""
        if "workers" in get_annotations():  # the caller's own choice comes first
            return {}
        roster = self.roster
        # A frozen worker looks idle, and would steal any task that allows it.
        is_strict = bool(roster.confined or roster.has_unanswered or roster.silent)
        workers = {key: [worker] for key, worker in homes.items()}
        for key in graph.keys() - homes.keys():
            needs = getattr(graph[key], "dependencies", ())
            if beside := [homes[need] for need in needs if need in homes]:
                workers[key] = beside
        anywhere = list(roster.threads) if is_strict else []
        return {
            "workers": partial(_look_up, workers, anywhere),
            "allow_other_workers": not is_strict,
        }

    def _move_tasks(self, leaving: Collection[str]) -> None:
        seats = _in_turn(self.roster.threads)
        self._homes.update(seats)
        self._moved_at = time.monotonic()
        run = self.client.run_on_scheduler
        self.ask(partial(run, internals.move_tasks, self._id, seats, leaving))

    def _wait_for_a_worker(self) -> None:
        if self._alone_since is None:
            self._alone_since = time.monotonic()
            log.info("Waiting up to %g s for a worker", patience())
        if self._request_for_a_worker is None and not (self.roster.paused or self.roster.silent):
            # An adaptive cluster starts a worker only for a task, and keeps one for its result.
            ((name, _),) = new_keys("request", 1)
            self._request_for_a_worker = self.client.submit(int, key=name)
            self._futures.add(self._request_for_a_worker)
        if time.monotonic() - max(self._alone_since, self._stalled_since) <= patience():
            return
        if self.roster.paused:
            raise _paused(min(self.roster.paused))
        if self.roster.silent:
            raise _silent(min(self.roster.silent))
        why = "if they died, their logs say why; " if self._homes else ""
        raise RunError(
            f"the cluster has had no workers for {patience():g} s; {why}"
            "start some, or allow a batch queue more time with --wait"
        )

    def _refuse_to_wait_for_unwell(self) -> None:
        """Moving tasks has not helped: a silent worker has their inputs, or theirs has paused."""
        long_ago = time.monotonic() - patience()
        if self._stalled_since > long_ago:
            return
        for worker, since in self.roster.silent.items():
            if since < long_ago and worker in self._homes:
                raise _silent(worker)
        for worker, since in self.roster.paused.items():
            if since < long_ago and self.ask(self.client.processing).get(worker):
                raise _paused(worker)


def _paused(worker: str) -> RunError:
    return RunError(
        f"worker {worker} has been paused by its memory limit for {patience():g} s; "
        "give each worker more memory or fewer threads. A run with --out (out=) needs less"
    )


def _silent(worker: str) -> RunError:
    return RunError(
        f"worker {worker} has not answered for {patience():g} s; "
        "stop or restart it, or allow a busy one more time with --wait"
    )


def _in_turn(threads: Mapping[str, int]) -> list[str]:
    turns = range(max(threads.values(), default=0))
    return [worker for turn in turns for worker in threads if turn < threads[worker]]


def _look_up(values: Mapping[Any, Any], default: Any, key: Any) -> Any:
    return values.get(key, default)


@contextmanager
def _large_graph_allowed() -> Iterator[None]:
    """A model of size O(m) travels in a graph on purpose, and users can do nothing about it."""
    with _filters_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield
