"""Which workers of a cluster can do their part, and how long a run waits for any of it.

A worker is fit if it has our versions, sees our files and has enough memory. An unfit one ends the
run. A fit one is usable unless its memory limit has paused it, or it has stopped answering.
"""

from __future__ import annotations

import ctypes
import math
import os
import platform
import sys
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, wait
from functools import cache, partial
from importlib.metadata import version
from typing import Any, NamedTuple

import dask.config
import fsspec
from dask.utils import parse_timedelta
from distributed import Client
from distributed.comm.core import CommClosedError

from scalable_pot import _version
from scalable_pot._errors import InputError, RunError, log
from scalable_pot._execute.internals import describe_workers, in_background

POLL_SECONDS = 0.5

_WAIT_SECONDS, _CHECK_SECONDS, _CLOSING_SECONDS = 60, 10, 1
_LEAST_REPLY_SECONDS = 5  # so that a short wait for workers does not fail a busy scheduler
_USABLE_MEMORY = 0.8  # Dask pauses a worker above this share of its limit
_ALIGN = "install the same version everywhere"

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_DEFAULT_MMAP_BYTES = 2**17
_MMAP_BYTES, _TRIM_BYTES = 2**25, 2**27


def patience() -> float:
    """How many seconds to wait for a scheduler, or for a worker without which no task can run."""
    return float(parse_timedelta(dask.config.get("scalable-pot.wait", _WAIT_SECONDS)))


def check_seconds() -> float:
    """How many seconds to wait for a worker that the run can do without."""
    return float(parse_timedelta(dask.config.get("scalable-pot.check-seconds", _CHECK_SECONDS)))


def check_connection(client: Client) -> None:
    if client.status != "running":
        raise CommClosedError(f"the client is {client.status}")


def ask_scheduler(client: Client, call: Callable[[], Any]) -> Any:
    """The result of a call of the client, within a deadline."""
    check_connection(client)
    reply, seconds = in_background(client, call), max(patience(), _LEAST_REPLY_SECONDS)
    # In steps, so that the time for which this process is itself suspended does not count.
    if not any(wait([reply], POLL_SECONDS).done for _ in range(math.ceil(seconds / POLL_SECONDS))):
        reply.cancel()
        raise RunError(
            f"the scheduler has not answered for {seconds:g} s; "
            "restart it, or allow a busy one more time with --wait"
        )
    try:
        return reply.result()
    except OSError as error:
        raise CommClosedError(error) from error


def ask_worker(
    client: Client, worker: str, function: Callable[..., Any], *args: Any
) -> Future[Any]:
    """Start a call on a worker. It may never be answered."""

    async def ask() -> Any:
        return (await client.run(function, *args, workers=[worker]))[worker]

    return in_background(client, ask)


def check_scheduler(client: Client) -> None:
    """A scheduler unpickles each graph, so it needs this package too."""
    try:
        versions = ask_scheduler(client, partial(client.run_on_scheduler, _versions))
    except (ImportError, AttributeError) as error:
        raise _cannot_run("the scheduler", error) from error
    _compare_versions("the scheduler", versions)


class Checkup(NamedTuple):
    versions: dict[str, str]
    sees: dict[str, bool]


class Roster:
    """The workers as of the last `update`. Each is examined once, and never waited on for long."""

    def __init__(self, client: Client) -> None:
        self.threads: dict[str, int] = {}  # of the usable workers
        self.paused: dict[str, float] = {}  # since when, by the monotonic clock
        self.silent: dict[str, float] = {}  # the same, for those whose heartbeat has stopped
        self.has_unanswered = False  # a worker has not answered its checkup, and may be frozen
        self.updated = self.last_departure = -math.inf
        self.confined = dask.config.get("scalable-pot.workers", None)
        self._client = client
        self._paths: dict[str, str] = {}
        self._memory = (0, 0)
        self._checkups: dict[str, Future[Any]] = {}
        self._heartbeats: dict[str, tuple[float, float]] = {}  # the scheduler's stamp, and our time

    def require(self, paths: Mapping[str, str], memory: tuple[int, int]) -> None:
        """As in `Runner.require`. It takes effect at the next update."""
        self._paths.update(paths)
        self._memory = max(self._memory[0], memory[0]), max(self._memory[1], memory[1])

    def update(self) -> None:
        """Raises if a worker is unfit."""
        present = ask_scheduler(self._client, partial(describe_workers, self._client))
        if gone := set(self.confined or ()) - set(present):
            raise RunError(f"worker {min(gone)}, which scalable-pot.workers names, is not there")
        present = {worker: present[worker] for worker in sorted(self.confined or present)}
        self._note_states(present)
        checkups = self._examine(present)
        for worker, checkup in checkups.items():
            self._judge(worker, checkup, present[worker])
        self.has_unanswered = len(checkups) < len(present)
        self.threads = {
            worker: present[worker]["nthreads"]
            for worker in checkups
            if present[worker]["status"] == "running" and worker not in self.silent
        }
        self.updated = time.monotonic()

    def all_see(self, path: str) -> bool:
        asked = [ask_worker(self._client, worker, _exists, path) for worker in self.threads]
        wait(asked, check_seconds())
        return all(answer.done() and not answer.exception() and answer.result() for answer in asked)

    def close(self) -> None:
        """Undo what the checkups have set on the workers."""
        for checkup in self._checkups.values():
            checkup.cancel()
        asked = [ask_worker(self._client, w, _reuse_memory, False) for w in self._checkups]
        wait(asked, _CLOSING_SECONDS)

    def _note_states(self, present: Mapping[str, Any]) -> None:
        now, before = time.monotonic(), self._heartbeats
        if before.keys() - present.keys():
            self.last_departure = now
        self._heartbeats = {}
        for worker, state in present.items():
            is_same = worker in before and before[worker][0] == state["last_seen"]
            self._heartbeats[worker] = before[worker] if is_same else (state["last_seen"], now)
        lately = now - max(check_seconds(), _LEAST_REPLY_SECONDS)
        self.silent = {w: heard for w, (_, heard) in self._heartbeats.items() if heard < lately}
        paused = [worker for worker, state in present.items() if state["status"] == "paused"]
        for worker in set(paused) - set(self.paused):
            log.info("Worker %s is paused by its memory limit", worker)
        self.paused = {worker: self.paused.get(worker, now) for worker in paused}

    def _examine(self, present: Collection[str]) -> dict[str, Checkup]:
        due = filter(self._is_due, present)
        asked = {w: ask_worker(self._client, w, _check_up, [*self._paths]) for w in due}
        wait(asked.values(), check_seconds())
        self._checkups = {w: asked.get(w) or self._checkups[w] for w in present}
        replies = {w: _reply(w, asked) for w, asked in self._checkups.items() if asked.done()}
        return {worker: checkup for worker, checkup in replies.items() if checkup}

    def _is_due(self, worker: str) -> bool:
        if (asked := self._checkups.get(worker)) is None:
            return True
        if not asked.done():
            return False
        checkup = _reply(worker, asked)
        return checkup is None or checkup.sees.keys() != self._paths.keys()

    def _judge(self, worker: str, checkup: Checkup, state: Mapping[str, Any]) -> None:
        _compare_versions(f"worker {worker}", checkup.versions)
        for path, is_seen in checkup.sees.items():
            if not is_seen:
                raise RunError(f"worker {worker} cannot see {path}; {self._paths[path]}")
        threads, limit = state["nthreads"], state["memory_limit"]
        needed = (threads * self._memory[0] + self._memory[1]) / _USABLE_MEMORY
        if limit and needed > limit:
            raise InputError(
                f"this job needs {needed / 1e9:.2g} GB on worker {worker}, which has "
                f"{limit / 1e9:.2g} GB for {threads} thread(s); "
                "give each worker more memory or fewer threads"
            )


def _reply(worker: str, asked: Future[Any]) -> Checkup | None:
    if (error := asked.exception()) is None:
        return asked.result()  # type: ignore[no-any-return]
    if isinstance(error, OSError):  # the worker has just left, which a run survives
        return None
    raise _cannot_run(f"worker {worker}", error) from error


def _compare_versions(who: str, versions: Mapping[str, str]) -> None:
    for package, ours in _versions().items():
        if (theirs := versions.get(package)) != ours:
            raise RunError(f"{who} has {package} {theirs}, but this process has {ours}; {_ALIGN}")


def _cannot_run(who: str, error: BaseException) -> RunError:
    return RunError(f"{who} cannot run scalable-pot {_version.__version__} ({error}); {_ALIGN}")


def _check_up(paths: list[str]) -> Checkup:
    """Runs on a worker, as do the functions below."""
    _reuse_memory(True)
    return Checkup(_versions(), {path: _exists(path) for path in paths})


def _versions() -> dict[str, str]:
    libraries = {name: _minor_version(name) for name in ("zarr", "numba")}
    python = f"{sys.version_info[0]}.{sys.version_info[1]}"  # pickled code needs the same
    return {"scalable-pot": _version.__version__, "Python": python, **libraries}


@cache
def _minor_version(library: str) -> str:
    """Patch releases may be mixed."""
    return ".".join(version(library).split(".")[:2])


def _exists(location: str) -> bool:
    """An input's location may be the user's own pattern."""
    try:
        system, path = fsspec.url_to_fs(location)
        system.invalidate_cache()
        return bool(system.exists(path) or system.glob(path))
    except Exception:  # each file system has its own errors for a missing driver or credential
        return False


def _reuse_memory(reuse: bool) -> None:
    """Let a worker reuse freed memory or, without `reuse`, put back what its environment asked for.

    Dask starts workers with MALLOC_TRIM_THRESHOLD_ set. That also makes glibc map every large array
    afresh, and faulting in those pages takes longer than most passes spend on arithmetic.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or "MALLOC_MMAP_THRESHOLD_" in os.environ:
        return
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, _MMAP_BYTES if reuse else _DEFAULT_MMAP_BYTES)
        libc.mallopt(_TRIM_THRESHOLD, _TRIM_BYTES if reuse else int(trim))
        if not reuse:
            libc.malloc_trim(0)
