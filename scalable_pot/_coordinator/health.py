"""Whether each worker can do its part: the same versions, the same files and enough memory."""

from collections.abc import Collection, Mapping
from importlib.metadata import version
from typing import NamedTuple

import fsspec
from distributed import Client, Worker

from scalable_pot import _version
from scalable_pot._errors import InputError, RunError

_USABLE_MEMORY = 0.8  # Dask pauses a worker above this share of its limit


class Checkup(NamedTuple):
    versions: dict[str, str]
    unseen: list[str]
    threads: int
    memory_limit: int | None


def check(
    client: Client, workers: Collection[str], paths: Mapping[str, str], memory: tuple[int, int]
) -> None:
    """`paths` maps each to advice for when it is not seen. `memory` is per task and per worker."""
    for worker, checkup in _examine_all(client, workers, list(paths)).items():
        for package, ours in _versions().items():
            if (theirs := checkup.versions.get(package)) != ours:
                raise RunError(
                    f"worker {worker} has {package} {theirs}, but this process has {ours}; "
                    "install the same version everywhere"
                )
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
            raise RunError(
                f"worker {worker} cannot run scalable-pot {_version.__version__} ({reply}); "
                "install the same version everywhere"
            ) from reply
    return {worker: reply for worker, reply in replies.items() if isinstance(reply, Checkup)}


def _examine(paths: list[str], dask_worker: Worker) -> Checkup:
    unseen = [path for path in paths if not _exists(path)]
    threads, limit = dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit
    return Checkup(_versions(), unseen, threads, limit)


def _versions() -> dict[str, str]:
    # A patch release of a library changes neither its results nor its pickles.
    libraries = {name: ".".join(version(name).split(".")[:2]) for name in ("zarr", "numba")}
    return {"scalable-pot": _version.__version__, **libraries}


def _exists(location: str) -> bool:
    try:
        system, path = fsspec.url_to_fs(location)
        system.invalidate_cache()
        return bool(system.exists(path) or system.glob(path))
    except Exception:  # each file system has its own errors for a missing driver or credential
        return False
