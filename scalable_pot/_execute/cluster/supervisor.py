"""Sees one pass through on a cluster whose workers come and go.

A long task reports its progress. When threads are idle, the tasks with the most time to go are
asked to stop early, and new tasks take the blocks that they hand back.
"""

from __future__ import annotations

import math
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

from distributed import Client, Future, KilledWorker, Worker, get_worker

from scalable_pot._errors import RunError
from scalable_pot._execute import internals
from scalable_pot._execute.blocks import Key
from scalable_pot._execute.cluster.dispatcher import Dispatcher
from scalable_pot._execute.cluster.workers import POLL_SECONDS, ask_worker, check_seconds, patience
from scalable_pot._execute.passes import Pass, Subtree
from scalable_pot._execute.runner import equal_runs

_TOPIC = "scalable-pot-progress"
_REPORTS_PER_SECOND = 64  # from all tasks together; each reports once a second at most
_SHORTEST_TASK_SECONDS = 1.0  # a shorter one is not worth its trip and its inputs
_LONGEST_TASK_SECONDS = 60.0  # an adaptive cluster grows only while some tasks are queued
_QUIET_SECONDS = 3.0  # without a departure, after which a wave of them counts as over
_MOST_BLAMED = 3  # times that Dask may blame one task for the death of its workers


class _TaskReport(NamedTuple):
    """A task's latest report."""

    worker: str
    blocks_done: int
    expected_end: float  # by this process's monotonic clock


@dataclass
class _Position:
    next_block: int
    stop: int


# On a worker: where each running task is, by its worker's address and its key.
_positions: dict[tuple[str, Key], _Position] = {}
_lock = threading.Lock()

# On the coordinator. A client has one handler per topic, which all runs in this process share.
_subscribed: WeakSet[Client] = WeakSet()
_listeners: dict[str, dict[Key, _TaskReport]] = {}


class Supervisor:
    def __init__(self, work: Pass, dispatcher: Dispatcher) -> None:
        self._pass, self._dispatcher, self._client = work, dispatcher, dispatcher.client
        self._id = uuid.uuid4().hex
        self._runs: dict[Key, range] = {}  # as they are after any blocks were handed back
        self._done: dict[Key, int] = {}
        self._tasks_under: dict[Any, list[Key]] = {}  # each root
        self._kept: dict[Key, Future[Any]] = {}
        self._fetches: dict[Future[Any], futures.Future[list[Subtree]]] = {}  # of each root
        self._results: list[list[Subtree]] = []
        self._victims: dict[Any, set[str]] = defaultdict(set)  # of each task that Dask blames

    def run(self, runs: Sequence[range], show: Callable[[int], None]) -> Any:
        """The pass's fold. `show` is told how many blocks are done."""
        with _listening(self._client, self._id) as reports:
            self._submit(runs, self._dispatcher.deal(len(runs)))
            while self._fetches:
                futures.wait(self._fetches.values(), POLL_SECONDS, futures.FIRST_EXCEPTION)
                self._note_progress(reports)
                show(min(sum(self._done.values()), self._pass.blocks))
                self._collect()
                if self._fetches:
                    self._dispatcher.watch()
                    self._use_idle_threads(reports)
                else:
                    self._fill_gaps()
        show(self._pass.blocks)
        return self._pass.finish(self._runs, self._kept, self._results)

    def _submit(self, runs: Sequence[range], workers: Sequence[str]) -> None:
        interval = max(1.0, (len(self._runs) + len(runs)) / _REPORTS_PER_SECOND)
        blocks_of = partial(_monitored_blocks, self._id, interval)
        round = self._pass.round(runs, blocks_of, pickled=True)
        graph = {key: task for key, task in round.graph.items() if key not in self._kept}
        kept = [key for key in round.kept if key not in self._kept]
        homes = dict(zip(round.runs, workers, strict=True))
        submitted = self._dispatcher.submit(graph, [*kept, *round.roots], homes)
        self._runs |= round.runs
        self._tasks_under |= round.roots
        self._kept |= zip(kept, submitted, strict=False)
        for root in submitted[len(kept) :]:
            self._fetch(root)

    def _fetch(self, root: Future[Any]) -> None:
        """Each on its own, so that it travels while other tasks still run."""
        gather = partial(self._client.gather, root)
        self._fetches[root] = internals.in_background(self._client, gather)

    def _note_progress(self, reports: dict[Key, _TaskReport]) -> None:
        before = sum(self._done.values())
        for key, latest in reports.copy().items():
            self._done[key] = max(self._done.get(key, 0), latest.blocks_done)
        for root in self._fetches:
            if root.status == "finished":
                self._done |= {key: len(self._runs[key]) for key in self._tasks_under[root.key]}
        if sum(self._done.values()) > before:
            self._dispatcher.note_progress()

    def _collect(self) -> None:
        for root, fetch in [each for each in self._fetches.items() if each[1].done()]:
            if fetch.exception():
                self._dispatcher.roster.update()  # an unfit worker would explain the failure
            try:
                self._results.append(fetch.result())
            except KilledWorker as error:
                self._retry(root, error)
                return
            del self._fetches[root]

    def _retry(self, blamed: Future[Any], error: KilledWorker) -> None:
        """Dask blames a task once a few of its workers have died, as they also do when a node goes.

        So wait until workers stop leaving, and blame only a task that then goes on killing them.
        """
        victims = self._victims[error.task]
        victims.add(error.last_worker.server_id)  # a restarted worker may keep its address
        if len(victims) >= _MOST_BLAMED:
            raise RunError(
                f"workers keep dying on one task of '{self._pass.stage}'; their logs say why. "
                "If memory is short, give each worker more of it or fewer threads"
            ) from error
        for _ in range(math.ceil(max(patience(), _QUIET_SECONDS) / POLL_SECONDS)):
            time.sleep(POLL_SECONDS)
            self._dispatcher.watch()
            if time.monotonic() - self._dispatcher.roster.last_departure > _QUIET_SECONDS:
                break
        failed = [root for root in self._fetches if root.status == "error"]
        self._dispatcher.ask(partial(internals.retry, self._client, failed))
        for root in {blamed, *failed}:  # the first may have been cancelled meanwhile
            self._fetch(root)

    def _use_idle_threads(self, reports: dict[Key, _TaskReport]) -> None:
        """Have the tasks with the most time to go hand blocks back, for new tasks to do."""
        now = time.monotonic()
        long = {
            key: latest.expected_end - now
            for key, latest in reports.copy().items()
            if latest.expected_end - now > 2 * _SHORTEST_TASK_SECONDS
        }
        if not long:
            return
        is_very_long = max(long.values()) > _LONGEST_TASK_SECONDS
        seats, asked = self._dispatcher.free_seats(may_queue=is_very_long), {}
        for rank, key in enumerate(sorted(long, key=long.__getitem__, reverse=True)):
            most = int(long[key] / _SHORTEST_TASK_SECONDS) - 1
            if helpers := seats[rank :: len(long)][:most]:
                worker, share = reports.pop(key).worker, 1 / (1 + len(helpers))
                asked[key] = helpers, ask_worker(self._client, worker, _hand_back, key, share)
        futures.wait([reply for _, reply in asked.values()], check_seconds())

        runs, workers = [], []
        for key, (helpers, reply) in asked.items():
            if reply.done() and not reply.exception() and reply.result() is not None:
                parts = equal_runs(self._shorten(key, reply.result()), len(helpers))
                runs += parts
                workers += helpers[: len(parts)]
        if runs:
            self._submit(runs, workers)

    def _fill_gaps(self) -> None:
        """A task may have handed blocks back with a reply that never arrived."""
        covered = set(_blocks_in(self._results))
        runs = []
        for key, run in self._runs.items():
            if missing := [block for block in run if block not in covered]:
                runs.append(self._shorten(key, missing[0]))
        if runs:
            self._submit(runs, self._dispatcher.deal(len(runs)))

    def _shorten(self, key: Key, stop: int) -> range:
        """End a task's run before `stop`, and return the rest."""
        run = self._runs[key]
        self._runs[key] = run[: stop - run.start]
        return run[stop - run.start :]


def _blocks_in(results: list[list[Subtree]]) -> Iterator[int]:
    for subtrees in results:
        for first, size, _ in subtrees:
            yield from range(first, first + size)


def _monitored_blocks(listener: str, interval: float, key: Key, run: range) -> Iterator[int]:
    """In a task: its blocks, with a report every `interval` seconds."""
    worker, started = get_worker(), time.monotonic()
    position = _positions[worker.address, key] = _Position(run.start, run.stop)
    reported = started
    try:
        while (block := _advance(position)) is not None:
            if internals.is_cancelled(worker, key):
                raise futures.CancelledError
            if (done := block - run.start) and (now := time.monotonic()) - reported >= interval:
                reported, left = now, (now - started) / done * (position.stop - block)
                worker.log_event(_TOPIC, [listener, *key, worker.address, done, left])
            yield block
    finally:
        _positions.pop((worker.address, key), None)


def _hand_back(key: Key, share_to_keep: float, dask_worker: Worker) -> int | None:
    """On a worker: shorten a running task, and return the block before which it will now stop.

    Only this execution is shortened. One that replaces a lost result does the whole run again.
    """
    with _lock:
        if (position := _positions.get((dask_worker.address, key))) is None:
            return None
        unfinished = position.stop - position.next_block + 1  # with the block that is under way
        position.stop -= unfinished - math.ceil(share_to_keep * unfinished)
        return position.stop


def _advance(position: _Position) -> int | None:
    with _lock:
        if position.next_block >= position.stop:
            return None
        position.next_block += 1
        return position.next_block - 1


@contextmanager
def _listening(client: Client, listener: str) -> Iterator[dict[Key, _TaskReport]]:
    """Yields a dictionary that has, at any time, the latest report of each of its tasks."""
    if client not in _subscribed:
        client.subscribe_topic(_TOPIC, _record)
        _subscribed.add(client)
    reports = _listeners[listener] = {}
    try:
        yield reports
    finally:
        del _listeners[listener]


def _record(event: tuple[float, tuple[str, str, int, str, int, float]]) -> None:
    _, (listener, name, index, worker, done, seconds_left) = event
    if (reports := _listeners.get(listener)) is not None:
        reports[name, index] = _TaskReport(worker, done, time.monotonic() + seconds_left)
