"""Finding the files behind a path, a glob, a folder or a URL."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from scalable_pot._errors import InputError

logger = logging.getLogger(__name__)

_TABLE_NAME = re.compile(r"\.(parquet|parq|pq|(csv|tsv)(\.gz)?)$", re.IGNORECASE)
_CHANGE_MARKS = "mtime", "ETag", "etag", "LastModified", "last_modified", "updated", "created"

_reached: set[type] = set()


@dataclass(frozen=True)
class File:
    url: str  # Absolute, and free of credentials: each worker brings its own.
    size: int
    version: str

    @contextmanager
    def open(self, *, in_order: bool = True) -> Iterator[IO[bytes]]:
        """Only a reader that goes in order gains from reading ahead on an object store."""
        system, path = resolve(self.url)
        try:
            stream = system.open(path, "rb", **({} if in_order else {"cache_type": "none"}))
        except OSError as error:
            raise InputError(
                f"cannot open {self.url} ({error}); every worker must be able to read it"
            ) from error
        with stream:
            yield stream

    @property
    def is_remote(self) -> bool:
        return "://" in self.url

    def starts_with(self, *signatures: bytes) -> bool:
        with self.open(in_order=False) as stream:
            return stream.read(8).startswith(signatures)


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
    """Make first contact with an object store, whose client has errors that are no OSError."""
    try:
        with suppress(OSError):  # The store has answered, and the caller knows what that means.
            system.info(path)
    except Exception as error:
        raise InputError(
            f"cannot reach {location}: {error}; check the credentials and the endpoint"
        ) from error
    _reached.add(type(system))


def absolute_url(system: Any, path: str) -> str:
    return path if isinstance(system, LocalFileSystem) else str(system.unstrip_protocol(path))


def find_files(location: str) -> list[File]:
    """The table files at a location, in natural order: part-2 comes before part-10."""
    system, path = resolve(location)
    system.invalidate_cache()
    try:
        found = _list(system, path)
    except OSError as error:
        raise InputError(f"cannot read {location}: {error}") from error
    if not found:
        what = "holds no CSV, TSV or Parquet file" if system.isdir(path) else "matches no file"
        raise InputError(f"{location} {what}")
    return [_describe(system, name, found[name]) for name in sorted(found, key=_natural_order)]


def _list(system: Any, path: str) -> dict[str, Any]:
    if system.isfile(path):
        return {path: system.info(path)}
    if system.isdir(path):
        return _list_folder(system, path)
    found = {}
    for name, info in system.glob(path, detail=True).items():
        if _is_hidden(PurePosixPath(name).name):
            continue
        if info["type"] != "directory":
            found[name] = info
        elif "**" not in path:  # A recursive pattern reaches the files by itself.
            found.update(_list_folder(system, name))
    return found


def _list_folder(system: Any, folder: str) -> dict[str, Any]:
    visible = {
        name: info
        for name, info in system.find(folder, detail=True).items()
        if not any(map(_is_hidden, name.removeprefix(folder).split("/")))
    }
    tables = {name: info for name, info in visible.items() if _TABLE_NAME.search(name)}
    if tables and (others := sorted(visible.keys() - tables.keys())):
        logger.warning("Skipping %d file(s) not named as tables, like %s", len(others), others[0])
    return tables


def _is_hidden(name: str) -> bool:
    """Spark's and Hive's bookkeeping, as opposed to a partition such as `_day=1`."""
    return name.startswith((".", "_")) and "=" not in name


def _natural_order(name: str) -> tuple[list[str | int], str]:
    runs = re.split(r"([0-9]+)", name)
    return [int(run) if place % 2 else run for place, run in enumerate(runs)], name


def _describe(system: Any, path: str, info: dict[str, Any]) -> File:
    if isinstance(system, LocalFileSystem) and not system.isfile(path):
        raise InputError(f"{path} is a pipe, a device or a broken link; give a regular file")
    if info.get("islink"):
        info = system.info(path)
    url, size = absolute_url(system, path), info.get("size") or 0
    changed = next((info[mark] for mark in _CHANGE_MARKS if mark in info), None)
    return File(url, size, f"{url} {size} {changed}")
