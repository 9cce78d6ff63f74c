"""The few file operations that a job needs, alike on a local disk and on an object store.

No name is ever read as a pattern. fsspec's `rm`, `mv`, `copy`, `cat` and `open` expand `*`, `?` and
`[`, so that deleting `run[1].zarr` would delete `run1.zarr`. Only its calls for one file are used.
"""

import errno
import json
import os
import posixpath
import re
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from fsspec.implementations.local import LocalFileSystem

from scalable_pot._stores.locations import absolute_url, outages_as_os_errors, resolve

DRAFT = ".partial"  # ends the name of whatever is not yet written whole
NO_SUCH_FILE = FileNotFoundError, IsADirectoryError, NotADirectoryError
_REQUESTS_AT_ONCE = 32
_CHECKSUM = "user.scalable-pot.checksum"  # the name of an extended attribute


@dataclass(frozen=True)
class Folder:
    system: Any
    path: str

    @classmethod
    def at(cls, location: str) -> "Folder":
        system, path = resolve(location)
        return cls(system, path.rstrip("/") or "/")

    @classmethod
    def holding(cls, location: str) -> tuple["Folder", str]:
        """The folder of a file, and the file's name."""
        system, path = resolve(location)
        parent, name = posixpath.split(path.rstrip("/"))
        return cls(system, parent), name

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.system, self._file(name))

    @property
    def url(self) -> str:
        return absolute_url(self.system, self.path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, LocalFileSystem)

    def create(self) -> None:
        # An object store has no folders, and asking for one would create a mistyped bucket.
        if not self.system.async_impl:
            self.system.makedirs(self.path, exist_ok=True)

    def is_file(self) -> bool:
        self.system.invalidate_cache()
        return bool(self.system.isfile(self.path))

    def has(self, name: str) -> bool:
        return (self / name).is_file()

    def names(self) -> list[str]:
        """What lies directly inside; nothing if there is no such folder."""
        self.system.invalidate_cache()
        try:
            paths = self.system.ls(self.path, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        prefix, inside = self._file(""), (path.rstrip("/") for path in paths)
        return sorted(path.removeprefix(prefix) for path in inside if path.startswith(prefix))

    def files(self) -> list[str]:
        """The files at any depth, relative to this folder."""
        return sorted(self.sizes())

    def sizes(self) -> dict[str, int]:
        """The bytes in each of `files`."""
        if self.is_local:  # ten times as fast as fsspec, for a store of many chunks
            return dict(_scan(self.path))
        self.system.invalidate_cache()
        found = self.system.find(self.path, detail=True)
        prefix = self._file("")
        inside = (path for path in found if path.startswith(prefix) and path[-1] != "/")
        return {path.removeprefix(prefix): found[path]["size"] for path in inside}

    def read_bytes(self, name: str) -> bytes:
        self.system.invalidate_cache()
        return bytes(self.system.cat_file(self._file(name)))

    def open(self, name: str) -> IO[bytes]:
        self.system.invalidate_cache()
        file: IO[bytes] = self.system.open(self._file(name), "rb")
        return file

    def read(self, name: str) -> dict[str, Any] | None:
        """A JSON object, or None if the file is missing or holds anything else."""
        try:
            value = json.loads(self.read_bytes(name))
        except (ValueError, *NO_SUCH_FILE):
            return None
        return value if isinstance(value, dict) else None

    def write_bytes(self, name: str, data: bytes) -> None:
        """Write a file, whole or not at all."""
        if not self.is_local:  # an object store writes a key atomically
            self.system.pipe_file(self._file(name), data)
            return
        with self.writing(name) as file:
            file.write(data)

    def write(self, name: str, value: dict[str, Any]) -> None:
        """Write a JSON object, whole or not at all."""
        self.write_bytes(name, json.dumps(value, indent=1, allow_nan=False).encode())

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        """A stream that takes the file's place once the block has ended without an error."""
        inner, _, last = name.rpartition("/")
        with (self / inner if inner else self).draft_of(last) as draft:
            with self.system.open(draft.path, "wb") as file:
                yield file
            (os.replace if self.is_local else self.system.cp_file)(draft.path, self._file(name))

    @contextmanager
    def draft_of(self, name: str) -> Iterator["Folder"]:
        """A hidden place for a file or a folder that is to become `name`. It is cleared after."""
        self.create()
        draft = f"{_draft_prefix(name)}{uuid.uuid4().hex}{DRAFT}"
        try:
            yield self / draft
        finally:
            self._delete_draft(draft)

    def delete_drafts(self, name: str) -> None:
        """Clear what killed writers of `name` have left."""
        pattern = f"{re.escape(_draft_prefix(name))}[0-9a-f]{{32}}{re.escape(DRAFT)}"
        for draft in filter(re.compile(pattern).fullmatch, self.names()):
            self._delete_draft(draft)

    def write_new(self, name: str, value: dict[str, Any]) -> None:
        """Write a JSON object, unless the name is taken. Read it back to learn which it was."""
        path, data = self._file(name), json.dumps(value).encode()
        try:
            if self.is_local:
                self.create()
                _write_exclusively(path, data)
            else:
                self.system.pipe_file(path, data, mode="create")
        except OSError as error:
            if name in self.names():
                return
            # This store has no conditional writes, or the folder was removed as empty just now.
            if error.errno not in (errno.ENOSYS, errno.ENOENT):
                raise
            self.write(name, value)

    def attach(self, name: str, checksum: int) -> None:
        """Keep a file's checksum in an extended attribute or, failing that, in a hidden file."""
        if self.is_local and sys.platform == "linux":
            with suppress(OSError):
                return os.setxattr(self._file(name), _CHECKSUM, b"%d" % checksum)
        return self.write(f".{name}.checksum", {"written_by": "scalable-pot", "crc32c": checksum})

    def attached(self, name: str) -> int | None:
        if self.is_local and sys.platform == "linux":
            with suppress(OSError):
                return int(os.getxattr(self._file(name), _CHECKSUM))
        return (self.read(f".{name}.checksum") or {}).get("crc32c")

    def transfer(self, names: list[str], target: "Folder") -> None:
        """Put files at the same places in another folder. An object store keeps the originals."""

        def put(name: str) -> None:
            source, destination = self._file(name), target._file(name)
            if self.is_local:
                os.makedirs(os.path.dirname(destination), exist_ok=True)
                shutil.move(source, destination)
            else:
                self.system.cp_file(source, destination)

        self.for_each(names, put)

    def delete(self, names: list[str]) -> None:
        """One by one, since a bulk delete does not report the files that were refused."""

        def remove(name: str) -> None:
            with suppress(FileNotFoundError):
                self.system.rm_file(self._file(name))

        self.for_each(names, remove)

    def delete_all(self) -> None:
        if self.is_local:
            # A task of a killed run may still be writing here, and litter is no reason to fail.
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.delete(self.files())

    def delete_if_empty(self) -> None:
        if self.is_local:  # an object store has no empty folders
            with suppress(OSError):
                os.rmdir(self.path)

    def for_each(self, names: list[str], request: Callable[[str], None]) -> None:
        """An object store is slow to answer, so it gets many requests at once."""
        if self.system.async_impl and len(names) > 1:
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
                list(pool.map(request, names))
        else:
            for name in names:
                request(name)

    def _delete_draft(self, draft: str) -> None:
        with suppress(OSError), outages_as_os_errors():  # the next writer tries again
            self.system.invalidate_cache()
            if self.system.exists(self._file(draft)):
                (self / draft).delete_all()
                self.delete([draft])

    def _file(self, name: str) -> str:
        return posixpath.join(self.path, name)


def _draft_prefix(name: str) -> str:
    return f".{name[:48]}."  # so that the longest name has a draft too


def _write_exclusively(path: str, data: bytes) -> None:
    Path(path).touch(exist_ok=False)
    try:
        Path(path).write_bytes(data)
    except OSError:  # on a full disk, the empty file would pass for another writer's
        os.remove(path)
        raise


def _scan(folder: str, prefix: str = "") -> Iterator[tuple[str, int]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _scan(entry.path, f"{prefix}{entry.name}/")
                continue
            size = 0
            with suppress(FileNotFoundError):  # a broken link, or a draft that was just renamed
                size = entry.stat().st_size
            yield prefix + entry.name, size
