"""A user's array on disk or in a bucket: a Zarr array or a `.npy` file."""

from dataclasses import dataclass
from typing import Any

import fsspec
import numpy as np
import zarr

from scalable_pot._errors import InputError
from scalable_pot._types import Array


@dataclass(frozen=True)
class StoredMatrix:
    """A location that each task opens for itself."""

    location: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @staticmethod
    def at(location: str) -> "StoredMatrix":
        array = _open(location)
        return StoredMatrix(location, array.shape, array.dtype)

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of what must be decoded whole. None where any rows can be read alone."""
        return getattr(_open(self.location), "chunks", None)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, rows: Any) -> Array:
        try:
            return np.array(_open(self.location)[rows], copy=_is_npy(self.location) or None)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"cannot read {self.location}: {error}") from error


def _is_npy(location: str) -> bool:
    return location.lower().endswith(".npy")


def _open(location: str) -> Any:
    fs, path = fsspec.url_to_fs(location)
    if not fs.exists(path):
        raise InputError(f"{location} does not exist")
    try:
        if not _is_npy(location):
            return zarr.open_array(location, mode="r")
        return _RemoteNpy(location) if "://" in location else np.load(location, mmap_mode="r")
    except (ValueError, EOFError, NotADirectoryError, FileNotFoundError) as error:
        raise InputError(
            f"{location} is not a Zarr array, a .npy file of numbers or a table "
            "(for a Zarr group, give the path of the array inside it)"
        ) from error


class _RemoteNpy:
    """Reads row ranges of a `.npy` file that cannot be mapped into memory."""

    def __init__(self, url: str) -> None:
        self.fs, self.path = fsspec.url_to_fs(url)
        with self.fs.open(self.path, "rb", block_size=2**16) as file:
            is_first = np.lib.format.read_magic(file) == (1, 0)
            formats = np.lib.format
            read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
            self.shape, self.by_column, self.dtype = read(file)
            self.offset = file.tell()

    def __getitem__(self, rows: slice | tuple[slice, ...]) -> Array:
        if isinstance(rows, tuple):
            return self[rows[0]][:, rows[1]]
        n, d = self.shape
        first, last, _ = rows.indices(n)
        if self.by_column:
            return np.column_stack([self._cells(k * n + first, k * n + last) for k in range(d)])
        return self._cells(first * d, last * d).reshape(last - first, d)

    def _cells(self, first: int, last: int) -> Array:
        start, end = (self.offset + cell * self.dtype.itemsize for cell in (first, last))
        return np.frombuffer(self.fs.cat_file(self.path, start, end), self.dtype, last - first)
