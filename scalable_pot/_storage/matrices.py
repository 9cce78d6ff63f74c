"""Two-dimensional inputs: arrays in memory, `.npy` files, Zarr arrays and Dask arrays."""

import os
from dataclasses import dataclass
from typing import Any, TypeAlias

import dask.array as da
import fsspec
import numpy as np
import scipy.sparse
import zarr
from zarr.storage import LocalStore, MemoryStore

from scalable_pot._errors import InputError
from scalable_pot._storage.output import absolute
from scalable_pot._types import Array


@dataclass(frozen=True)
class StoredMatrix:
    """A location that each task opens for itself."""

    location: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, rows: Any) -> Array:
        try:
            return np.array(_open(self.location)[rows], copy=_is_npy(self.location) or None)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"cannot read {self.location}: {error}") from error


Matrix: TypeAlias = Array | scipy.sparse.csr_array | StoredMatrix | da.Array


def open_matrix(source: Any, name: str) -> Matrix:
    """Check the shape and type of an input, without reading its values."""
    matrix = _as_matrix(source, name)
    if len(matrix.shape) != 2:
        raise InputError(f"{name} must have two dimensions, rows and columns, not {matrix.shape}")
    if 0 in matrix.shape:
        raise InputError(f"{name} is empty: its shape is {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {matrix.dtype}")
    return matrix


def dense(block: Any) -> Array:
    """A block of any input as a plain array of a native type."""
    if np.ma.is_masked(block):
        block = block.astype(np.float64).filled(np.nan)
    values: Array = block.toarray() if scipy.sparse.issparse(block) else np.asarray(block)
    native = np.float64 if values.itemsize > 8 else values.dtype.newbyteorder("=")
    return values.astype(native, copy=False)


def _as_matrix(source: Any, name: str) -> Matrix:
    if isinstance(source, zarr.Array) and isinstance(source.store, LocalStore):
        source = source.store.root / source.path
    if isinstance(source, str | os.PathLike):
        location = absolute(source)
        array = _open(location)
        return StoredMatrix(location, array.shape, array.dtype)
    if isinstance(source, zarr.Array) and not isinstance(source.store, MemoryStore):
        source = da.from_array(source, chunks=source.chunks, name=False)
    if isinstance(source, da.Array):
        return source.copy().compute_chunk_sizes() if np.isnan(source.shape).any() else source
    if scipy.sparse.issparse(source):
        return scipy.sparse.csr_array(source)
    try:
        return source if np.ma.isMaskedArray(source) else np.asarray(source)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array of numbers: {error}") from error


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
