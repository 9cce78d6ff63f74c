"""Paths and URLs: their file systems, one spelling for each, and the errors of object stores."""

import errno
import os
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

from scalable_pot._errors import InputError

# The packages whose errors mean that an object store did not answer, yet are no OSError.
_CLIENTS = "aiobotocore", "aiohttp", "azure", "botocore", "gcsfs", "google"
_BAD_ARCHIVE = FileNotFoundError, zipfile.BadZipFile, tarfile.ReadError
_REFUSED = 401, 403
# S3 answers an expired token with status 400, and its reply to HEAD has no body that says why.
_EXPIRED = re.compile(r"TokenRefreshRequired|InvalidToken|\(400\) when calling the Head")

_reached: set[type] = set()


def resolve(location: str) -> tuple[Any, str]:
    """The file system of a path or URL, and the absolute path on it."""
    try:
        system, path = fsspec.core.url_to_fs(location)
    except (ImportError, ValueError, *_BAD_ARCHIVE) as error:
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
    """Whichever client an object store has, raise PermissionError or ConnectionError for it."""
    try:
        yield
    except Exception as error:
        if _is_refusal(error):
            raise PermissionError(
                errno.EACCES, f"the credentials have expired, or do not allow this ({error})"
            ) from error
        if isinstance(error, OSError) or not _is_from_client(error):
            raise
        raise ConnectionError(f"the object store failed: {error}") from error


def _is_from_client(error: BaseException | None) -> bool:
    return type(error).__module__.split(".")[0] in _CLIENTS


def _is_refusal(error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno in (None, errno.EIO, errno.EINVAL):
        # s3fs raises a PermissionError with no number, and gcsfs a bare OSError.
        is_named = _EXPIRED.search(str(error.__cause__)) or str(error).startswith("Forbidden")
        return bool(is_named) or isinstance(error, PermissionError)
    statuses = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return _is_from_client(error) and any(status in _REFUSED for status in statuses)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def absolute_url(system: Any, path: str) -> str:
    return path if isinstance(system, LocalFileSystem) else str(system.unstrip_protocol(path))


def absolute(location: str | os.PathLike[str]) -> str:
    """A path or URL that means the same to every worker, whatever its working directory."""
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise InputError(f"expected a path or URL, not {location!r}")
    system, path = resolve(os.fspath(location))
    if isinstance(system, LocalFileSystem):
        return os.path.realpath(path)
    return sibling(os.fspath(location), system, path.rstrip("/") or "/")


def sibling(location: str, system: Any, path: str) -> str:
    """The absolute URL of `path` on the file system of `location`: in its archive, if any."""
    outer = location.partition("::")[2] if is_url(location) else ""
    return absolute_url(system, path) + (f"::{absolute(outer)}" if outer else "")


def is_url(location: str) -> bool:
    return "://" in location


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def file_name(location: str) -> str:
    """The part of a location that ends in the file's extension: no query, and no archive."""
    first = location.partition("::")[0] if is_url(location) else location
    return urlsplit(first).path if is_web(first) else first


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A key by which part-2 comes before part-10."""
    runs = re.split(r"([0-9]+)", name)
    return [int(run) if place % 2 else run for place, run in enumerate(runs)], name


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
