"""Whether a cluster can do its part: the same versions, the same files and enough memory."""

import asyncio
import sys
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, wait
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import dask.config
import fsspec
from dask.utils import parse_timedelta
from distributed import Client, Worker

from scalable_pot import _version
from scalable_pot._errors import InputError, RunError
from scalable_pot._execute.allocator import reuse_memory

_USABLE_MEMORY = 0.8  # Dask pauses a worker above this share of its limit
_CHECK_SECONDS, _CLOSING_SECONDS = 10, 1
_ALIGN = "install the same version everywhere"


class Checkup(NamedTuple):
    versions: dict[str, str]
    sees: dict[str, bool]
    threads: int
    memory_limit: int | None


def check_scheduler(client: Client) -> None:
    """A scheduler unpickles each graph, so it needs this package too."""
    try:
        versions = client.run_on_scheduler(_versions)
    except (ImportError, AttributeError) as error:
        raise _cannot_run("the scheduler", error) from error
    _compare_versions("the scheduler", versions)


class Roster:
    """The workers that have been found fit. Each is asked once, and never waited on for long."""

    def __init__(self, client: Client) -> None:
        self.threads: dict[str, int] = {}  # of the fit workers that are still there
        self.has_silent = False  # a worker has not answered, and may be frozen
        self._client = client
        self._paths: dict[str, str] = {}
        self._memory = (0, 0)
        self._checkups: dict[str, Future[Any]] = {}

    def require(self, paths: Mapping[str, str], memory: tuple[int, int]) -> None:
        """`paths` maps each to advice for when it is not seen. `memory` is per task and worker."""
        self._paths.update(paths)
        self._memory = max(self._memory[0], memory[0]), max(self._memory[1], memory[1])

    def update(self, present: Collection[str]) -> None:
        """Raises if a worker is unfit."""
        asked = {w: self._ask(w, _examine, [*self._paths]) for w in present if self._is_due(w)}
        wait(asked.values(), _patience())
        self._checkups = {w: asked.get(w) or self._checkups[w] for w in sorted(present)}
        replies = {w: _reply(w, asked) for w, asked in self._checkups.items() if asked.done()}
        checkups = {worker: checkup for worker, checkup in replies.items() if checkup}
        for worker, checkup in checkups.items():
            self._judge(worker, checkup)
        self.threads = {worker: checkup.threads for worker, checkup in checkups.items()}
        self.has_silent = len(checkups) < len(present)

    def close(self) -> None:
        """Undo what the checkups have set on the workers."""
        for checkup in self._checkups.values():
            checkup.cancel()
        wait([self._ask(w, reuse_memory, False) for w in self._checkups], _CLOSING_SECONDS)

    def _is_due(self, worker: str) -> bool:
        if (asked := self._checkups.get(worker)) is None:
            return True
        if not asked.done():
            return False
        checkup = _reply(worker, asked)
        return checkup is None or checkup.sees.keys() != self._paths.keys()

    def _ask(self, worker: str, function: Callable[..., Any], argument: object) -> Future[Any]:
        # `Client.run` has no time-out, but on the client's own event loop it is a coroutine.
        async def ask() -> Any:
            replies = self._client.run(function, argument, workers=[worker], on_error="return")
            return (await replies)[worker]

        loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(ask(), loop.asyncio_loop)

    def _judge(self, worker: str, checkup: Checkup) -> None:
        _compare_versions(f"worker {worker}", checkup.versions)
        for path, is_seen in checkup.sees.items():
            if not is_seen:
                raise RunError(f"worker {worker} cannot see {path}; {self._paths[path]}")
        needed = checkup.threads * self._memory[0] + self._memory[1]
        if checkup.memory_limit and needed > _USABLE_MEMORY * checkup.memory_limit:
            raise InputError(
                f"this job needs {needed / _USABLE_MEMORY / 1e9:.2g} GB on worker {worker}, which "
                f"has {checkup.memory_limit / 1e9:.2g} GB for {checkup.threads} thread(s); "
                "give each worker more memory or fewer threads"
            )

    def all_see(self, path: str) -> bool:
        """For a path that the run can do without."""
        asked = [self._ask(worker, _exists, path) for worker in self.threads]
        wait(asked, _patience())
        return all(answer.done() and answer.result() is True for answer in asked)


def _patience() -> float:
    return float(parse_timedelta(dask.config.get("scalable-pot.check-seconds", _CHECK_SECONDS)))


def _reply(worker: str, asked: Future[Any]) -> Checkup | None:
    reply = asked.exception() or asked.result()
    # An OSError means that the worker has just left, which a run survives.
    if isinstance(reply, Exception) and not isinstance(reply, OSError):
        raise _cannot_run(f"worker {worker}", reply) from reply
    return reply if isinstance(reply, Checkup) else None


def _examine(paths: list[str], dask_worker: Worker) -> Checkup:
    reuse_memory(True)
    threads, limit = dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit
    return Checkup(_versions(), {path: _exists(path) for path in paths}, threads, limit)


def _compare_versions(who: str, versions: Mapping[str, str]) -> None:
    for package, ours in _versions().items():
        if (theirs := versions.get(package)) != ours:
            raise RunError(f"{who} has {package} {theirs}, but this process has {ours}; {_ALIGN}")


def _cannot_run(who: str, error: Exception) -> RunError:
    return RunError(f"{who} cannot run scalable-pot {_version.__version__} ({error}); {_ALIGN}")


def _versions() -> dict[str, str]:
    libraries = {name: _minor_version(name) for name in ("zarr", "numba")}
    python = f"{sys.version_info.major}.{sys.version_info.minor}"  # pickled code needs the same
    return {"scalable-pot": _version.__version__, "Python": python, **libraries}


@cache
def _minor_version(library: str) -> str:
    """Patch releases may be mixed."""
    return ".".join(version(library).split(".")[:2])


def _exists(location: str) -> bool:
    try:
        system, path = fsspec.url_to_fs(location)
        system.invalidate_cache()
        return bool(system.exists(path) or system.glob(path))
    except Exception:  # each file system has its own errors for a missing driver or credential
        return False
