"""Finished work on a disk that all workers see, as named tuples of arrays in `.npz` files."""

import hashlib
import uuid
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from scalable_pot._errors import RunError

Record = TypeVar("Record", bound=tuple[Any, ...])

_READ_AHEAD = 2**17  # bytes; an object store's default would fetch a whole file for one field


def digest(*values: Any) -> str:
    """A short name for what a piece of work depends on, so that no other work can stand in."""
    hashed = hashlib.blake2b(digest_size=8)
    for value in values:
        hashed.update(np.asarray(value).tobytes())
    return hashed.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    folder: str  # an absolute path or a URL

    def saved(self, name: str) -> set[int]:
        """The blocks that are stored under this name."""
        fs, path = fsspec.url_to_fs(f"{self.folder}/{name}")
        fs.invalidate_cache(path)
        files = [file.rsplit("/", 1)[-1] for file in fs.find(path)]
        return {int(file.removesuffix(".npz")) for file in files if file.endswith(".npz")}

    def save(self, record: Record, name: str, block: int) -> Record:
        fs, path = fsspec.url_to_fs(f"{self.folder}/{name}/{block}.npz")
        # An object store writes a key atomically. A local disk only renames atomically.
        is_local = isinstance(fs, LocalFileSystem)
        draft = f"{path}.{uuid.uuid4().hex}" if is_local else path
        if is_local:
            fs.makedirs(path.rsplit("/", 1)[0], exist_ok=True)
        with fs.open(draft, "wb") as file:
            np.savez(file, *record, allow_pickle=False)
        if is_local:
            fs.mv(draft, path)
        return record

    def load(
        self, block: int, name: str, kind: Callable[..., Record], part: slice = slice(None)
    ) -> Record:
        """The record, or one made from a `part` of its fields, with the others left unread."""
        fs, path = fsspec.url_to_fs(f"{self.folder}/{name}/{block}.npz")
        fs.invalidate_cache()
        try:
            with fs.open(path, "rb", block_size=_READ_AHEAD) as file, np.load(file) as arrays:
                fields = [arrays[key] for key in arrays.files[part]]
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile) as error:
            if fs.exists(path):
                fs.rm_file(path)
            raise RunError(
                f"the checkpoint {path} is missing or damaged; run again to redo that part"
            ) from error
        return kind(*(field.item() if field.ndim == 0 else field for field in fields))
