"""Finished work on a disk that all workers see, as named tuples of arrays in `.npz` files."""

import hashlib
import io
import uuid
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from scalable_pot._errors import RunError

Record = TypeVar("Record", bound=tuple[Any, ...])


def digest(*values: Any) -> str:
    """A short name for what a piece of work depends on, so that no other work can stand in."""
    hashed = hashlib.blake2b(digest_size=8)
    for value in values:
        hashed.update(np.asarray(value).tobytes())
    return hashed.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    folder: str  # an absolute path or a URL

    def blocks(self, name: str, kind: Callable[..., Any]) -> "SavedBlocks":
        return SavedBlocks(f"{self.folder}/{name}", kind)

    def delete(self, name: str) -> None:
        fs, path = fsspec.url_to_fs(f"{self.folder}/{name}")
        fs.invalidate_cache()
        with suppress(FileNotFoundError):
            fs.rm(path, recursive=True)


@dataclass(frozen=True)
class SavedBlocks:
    """A file per block, so that a rerun on any cluster finds exactly what was finished."""

    folder: str
    kind: Callable[..., Any]

    def count(self) -> int:
        fs, path = fsspec.url_to_fs(self.folder)
        fs.invalidate_cache()
        return sum(file.endswith(".npz") for file in fs.find(path))

    def has(self, block: int) -> bool:
        fs, path = self._file(block)
        return bool(fs.isfile(path))

    def save(self, record: Record, block: int) -> Record:
        fs, path = self._file(block)
        # An object store writes a key atomically. A local disk only renames atomically.
        is_local = isinstance(fs, LocalFileSystem)
        draft = f"{path}.{uuid.uuid4().hex}" if is_local else path
        if is_local:
            fs.makedirs(path.rsplit("/", 1)[0], exist_ok=True)
        with fs.open(draft, "wb") as file:
            np.savez(file, *record)
        if is_local:
            fs.mv(draft, path)
        return record

    def load(self, block: int) -> Any:
        fs, path = self._file(block)
        try:
            with np.load(io.BytesIO(fs.cat_file(path)), allow_pickle=False) as arrays:
                fields = list(arrays.values())
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile) as error:
            if fs.exists(path):
                fs.rm_file(path)
            raise RunError(
                f"the checkpoint {path} is missing or damaged; run again to redo that part"
            ) from error
        return self.kind(*(field.item() if field.ndim == 0 else field for field in fields))

    def _file(self, block: int) -> tuple[Any, str]:
        fs, path = fsspec.url_to_fs(f"{self.folder}/{block}.npz")
        fs.invalidate_cache()
        return fs, path
