"""Finished work on a disk that all workers see, as named tuples of arrays in `.npz` files."""

import hashlib
import io
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from scalable_pot._errors import RunError
from scalable_pot._stores.folder import Folder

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
        with suppress(PermissionError):  # the job tries again at its end, and warns
            Folder.at(f"{self.folder}/{name}").delete_all()


@dataclass(frozen=True)
class SavedBlocks:
    """A file per block, so that a rerun on any cluster finds exactly what was finished."""

    folder: str
    kind: Callable[..., Any]

    def count(self) -> int:
        return sum(name.endswith(".npz") for name in Folder.at(self.folder).files())

    def has(self, block: int) -> bool:
        return Folder.at(self.folder).has(f"{block}.npz")

    def save(self, record: Record, block: int) -> Record:
        np.savez(contents := io.BytesIO(), *record)
        Folder.at(self.folder).write_bytes(f"{block}.npz", contents.getvalue())
        return record

    def load(self, block: int) -> Any:
        folder, name = Folder.at(self.folder), f"{block}.npz"
        try:
            with np.load(io.BytesIO(folder.read_bytes(name)), allow_pickle=False) as arrays:
                fields = list(arrays.values())
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile) as error:
            folder.delete([name])
            raise RunError(
                f"the checkpoint {self.folder}/{name} is missing or damaged; "
                "run again to redo that part"
            ) from error
        return self.kind(*(field.item() if field.ndim == 0 else field for field in fields))
