"""Paths and URLs: their file systems, one spelling for each, and the errors of object stores."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from scalable_pot._errors import InputError

# The packages whose errors mean that an object store did not answer, yet are no OSError.
_CLIENTS = "aiobotocore", "aiohttp", "azure", "botocore", "gcsfs", "google"

_reached: set[type] = set()


def resolve(location: str) -> tuple[Any, str]:
    """The file system of a path or URL, and the absolute path on it."""
    try:
        system, path = fsspec.core.url_to_fs(location)
    except (ImportError, ValueError) as error:
        advice = "; install scalable-pot[s3]" if location.startswith("s3") else ""
        raise InputError(f"cannot open {location}: {error}{advice}") from error
    if system.async_impl and type(system) not in _reached:
        _reach(system, path, location)
    return system, path


def _reach(system: Any, path: str, location: str) -> None:
    """A failure at first contact is a wrong setting, whereas a later one is an outage."""
    try:
        with suppress(OSError):  # The store has answered, and the caller knows what that means.
            system.info(path)
    except Exception as error:
        raise InputError(
            f"cannot reach {location}: {error}; check the credentials and the endpoint"
        ) from error
    _reached.add(type(system))


@contextmanager
def outages_as_os_errors() -> Iterator[None]:
    """Raise ConnectionError in place of the errors of an object store's client."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or type(error).__module__.split(".")[0] not in _CLIENTS:
            raise
        raise ConnectionError(f"the object store failed: {error}") from error


def absolute_url(system: Any, path: str) -> str:
    return path if isinstance(system, LocalFileSystem) else str(system.unstrip_protocol(path))


def absolute(location: str | os.PathLike[str]) -> str:
    """A path or URL that means the same to every worker, whatever its working directory."""
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise InputError(f"expected a path or URL, not {location!r}")
    system, path = resolve(os.fspath(location))
    if isinstance(system, LocalFileSystem):
        return os.path.realpath(path)
    return absolute_url(system, path.rstrip("/") or "/")


def is_url(location: str) -> bool:
    return "://" in location


def lies_in(location: str, folder: str) -> bool:
    """Whether one absolute location is the other, or inside it."""
    if f"{location}/".startswith(f"{folder.rstrip('/')}/"):
        return True
    if is_url(location) or is_url(folder):
        return False
    # Links, mounts and disks that ignore letter case give one file several names.
    path = PurePath(location)
    return any(is_same_file(each, folder) for each in (path, *path.parents))


def is_same_file(one: str | PurePath, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False
