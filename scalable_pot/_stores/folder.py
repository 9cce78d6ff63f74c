"""The few file operations that a job needs, alike on a local disk and on an object store."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from scalable_pot._stores.locations import absolute_url, resolve


@dataclass(frozen=True)
class Folder:
    system: Any
    path: str

    @classmethod
    def at(cls, location: str) -> "Folder":
        system, path = resolve(location)
        return cls(system, path.rstrip("/") or "/")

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

    def names(self) -> list[str]:
        """What lies directly inside; nothing if there is no such folder."""
        self.system.invalidate_cache()
        try:
            paths = self.system.ls(self.path, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(self._relative(paths))

    def files(self) -> list[str]:
        """The files at any depth, relative to this folder."""
        if self.is_local:
            return sorted(name for name, _ in _scan(self.path))
        return sorted(self.sizes())

    def sizes(self) -> dict[str, int]:
        """The bytes in each of `files`."""
        if self.is_local:  # ten times as fast as fsspec, for a store of many chunks
            return {name: _size(entry) for name, entry in _scan(self.path)}
        self.system.invalidate_cache()
        found = self.system.find(self.path, detail=True)
        inside = (path for path in found if path.startswith(f"{self.path}/") and path[-1] != "/")
        return {path[len(self.path) + 1 :]: found[path]["size"] for path in inside}

    def read(self, name: str) -> dict[str, Any] | None:
        """A JSON object, or None if the file is missing or holds anything else."""
        self.system.invalidate_cache()
        try:
            value = json.loads(self.system.cat_file(self._file(name)))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            return None
        return value if isinstance(value, dict) else None

    def write(self, name: str, value: dict[str, Any]) -> None:
        """Write a JSON object, whole or not at all."""
        path, data = self._file(name), json.dumps(value, indent=1, allow_nan=False).encode()
        if not self.is_local:
            self.system.pipe_file(path, data)
            return
        os.makedirs(self.path, exist_ok=True)
        draft = f"{path}.{uuid.uuid4().hex}.partial"
        try:
            self.system.pipe_file(draft, data)
            os.replace(draft, path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(draft)

    def write_new(self, name: str, value: dict[str, Any]) -> None:
        """Write a JSON object, unless the name is taken. Read it back to learn which it was."""
        path, data = self._file(name), json.dumps(value).encode()
        try:
            if self.is_local:
                self.create()
                with open(path, "xb") as file:
                    file.write(data)
            else:
                self.system.pipe_file(path, data, mode="create")
        except OSError as error:
            if name in self.names():
                return
            # This store has no conditional writes, or the folder was removed as empty just now.
            if error.errno not in (errno.ENOSYS, errno.ENOENT):
                raise
            self.write(name, value)

    def move(self, names: list[str], target: "Folder") -> None:
        """Move files to the same places in another folder. Each is always in one of the two."""
        sources, targets = [*map(self._file, names)], [*map(target._file, names)]
        if self.is_local:
            for source, destination in zip(sources, targets, strict=True):
                os.makedirs(os.path.dirname(destination), exist_ok=True)
                shutil.move(source, destination)
        elif names:
            self.system.copy(sources, targets, on_error="raise")
            self.delete(names)

    def delete(self, names: list[str]) -> None:
        paths = [*map(self._file, names)]
        if paths and not self.is_local:
            with suppress(FileNotFoundError):  # some stores give up at the first missing file
                self.system.rm(paths)
                return
        for path in paths:
            with suppress(FileNotFoundError):
                (os.remove if self.is_local else self.system.rm_file)(path)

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

    def _file(self, name: str) -> str:
        return f"{self.path}/{name}"

    def _relative(self, paths: list[str]) -> list[str]:
        inside = (path.rstrip("/") for path in paths)
        return [path[len(self.path) + 1 :] for path in inside if path.startswith(f"{self.path}/")]


def _scan(folder: str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _scan(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, entry


def _size(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat().st_size
    except FileNotFoundError:  # a broken link, or a draft that has just been renamed
        return 0
