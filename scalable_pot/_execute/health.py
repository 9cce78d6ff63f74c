"""Whether a cluster can do its part: the same versions, the same files and enough memory."""

from collections.abc import Collection, Mapping
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

import fsspec
from distributed import Client, Worker

from scalable_pot import _version
from scalable_pot._errors import InputError, RunError

_USABLE_MEMORY = 0.8  # Dask pauses a worker above this share of its limit
_ALIGN = "install the same version everywhere"


class Checkup(NamedTuple):
    versions: dict[str, str]
    unseen: list[str]
    threads: int
    memory_limit: int | None


def check_scheduler(client: Client) -> None:
    """A scheduler unpickles each graph, so it needs this package too."""
    try:
        versions = client.run_on_scheduler(_versions)
    except (ImportError, AttributeError) as error:
        raise _cannot_run("the scheduler", error) from error
    _compare_versions("the scheduler", versions)


def check_workers(
    client: Client, workers: Collection[str], paths: Mapping[str, str], memory: tuple[int, int]
) -> None:
    """`paths` maps each to advice for when it is not seen. `memory` is per task and per worker."""
    for worker, checkup in _examine_all(client, workers, list(paths)).items():
        _compare_versions(f"worker {worker}", checkup.versions)
        for path in checkup.unseen:
            raise RunError(f"worker {worker} cannot see {path}; {paths[path]}")
        needed = checkup.threads * memory[0] + memory[1]
        if checkup.memory_limit and needed > _USABLE_MEMORY * checkup.memory_limit:
            raise InputError(
                f"this job needs {needed / _USABLE_MEMORY / 1e9:.2g} GB on worker {worker}, which "
                f"has {checkup.memory_limit / 1e9:.2g} GB for {checkup.threads} thread(s); "
                "give each worker more memory or fewer threads"
            )


def _examine_all(client: Client, workers: Collection[str], paths: list[str]) -> dict[str, Checkup]:
    replies = client.run(_examine, paths, workers=list(workers), on_error="return")
    for worker, reply in replies.items():
        # An OSError means that the worker has just left, which a run survives.
        if isinstance(reply, Exception) and not isinstance(reply, OSError):
            raise _cannot_run(f"worker {worker}", reply) from reply
    return {worker: reply for worker, reply in replies.items() if isinstance(reply, Checkup)}


def _examine(paths: list[str], dask_worker: Worker) -> Checkup:
    unseen = [path for path in paths if not _exists(path)]
    threads, limit = dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit
    return Checkup(_versions(), unseen, threads, limit)


def _compare_versions(who: str, versions: Mapping[str, str]) -> None:
    for package, ours in _versions().items():
        if (theirs := versions.get(package)) != ours:
            raise RunError(f"{who} has {package} {theirs}, but this process has {ours}; {_ALIGN}")


def _cannot_run(who: str, error: Exception) -> RunError:
    return RunError(f"{who} cannot run scalable-pot {_version.__version__} ({error}); {_ALIGN}")


def _versions() -> dict[str, str]:
    libraries = {name: _minor_version(name) for name in ("zarr", "numba")}
    return {"scalable-pot": _version.__version__, **libraries}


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
