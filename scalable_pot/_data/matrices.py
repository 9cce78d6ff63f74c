"""Two-dimensional inputs: arrays in memory, `.npy` and `.npz` files, Zarr and Dask arrays."""

import glob
import os
import zipfile
import zlib
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import IO, Any, TypeAlias

import dask.array as da
import numpy as np
import psutil
import scipy.sparse
import zarr
from zarr.storage import LocalStore, MemoryStore

from scalable_pot._data.limits import check_sparse_shape
from scalable_pot._errors import InputError, causes_redacted
from scalable_pot._execute.blocks import Blocks
from scalable_pot._stores.arrays import StoredMatrix, as_dask, is_npy, read_handle
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.locations import absolute, file_name, natural_order, resolve, sibling
from scalable_pot._types import Array

_CHUNK_CELLS = 2**22


@dataclass(frozen=True)
class BlockedArray:
    """An array of one or two dimensions that arrives as blocks of rows, as a staged table does."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stripes: Sequence[range]  # the rows of each block: consecutive, from 0, and possibly empty
    blocks: Blocks[Array]
    nnz: int | None = None  # the number of stored entries, if the blocks are sparse

    def __len__(self) -> int:
        return self.shape[0]


Matrix: TypeAlias = Array | scipy.sparse.csr_array | StoredMatrix | da.Array | BlockedArray


@causes_redacted()
def open_matrix(source: Any, name: str, *, zeros_count: bool = False) -> Matrix:
    """Check the shape and type of an input, without reading its values.

    With `zeros_count`, a zero that a sparse matrix stores differs from an absent entry.
    """
    matrix = _as_matrix(source, name)
    if len(matrix.shape) != 2:
        raise InputError(f"{name} must have two dimensions, rows and columns, not {matrix.shape}")
    if 0 in matrix.shape:
        raise InputError(f"{name} is empty: its shape is {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {matrix.dtype}")
    return _checked_csr(matrix, name, zeros_count) if scipy.sparse.issparse(matrix) else matrix


def is_sparse(matrix: Any) -> bool:
    if isinstance(matrix, BlockedArray):
        return matrix.nnz is not None
    return bool(scipy.sparse.issparse(matrix))


def dense(block: Any) -> Array:
    """A block of any input as a plain array of a native type."""
    if np.ma.is_masked(block):
        block = block.astype(np.float64).filled(np.nan)
    values: Array = block.toarray() if scipy.sparse.issparse(block) else np.asarray(block)
    native = np.float64 if values.itemsize > 8 else values.dtype.newbyteorder("=")
    return values.astype(native, copy=False)


def sparse(block: Any) -> Any:
    """A block of any input as a CSR array, with sorted columns and no repeated entry."""
    if not scipy.sparse.issparse(block):
        return scipy.sparse.csr_array(dense(block).astype(np.float64))
    block = scipy.sparse.csr_array(block, dtype=np.float64)
    if not block.has_canonical_format:
        block = block.copy()  # the caller's own arrays stay as they are
        block.sum_duplicates()
    return block


def stack(blocks: Sequence[Any]) -> Any:
    """The rows of all blocks, which may be sparse or masked."""
    if len(blocks) == 1:
        return blocks[0]
    if scipy.sparse.issparse(blocks[0]):
        return scipy.sparse.vstack(blocks, format="csr")
    return (np.ma if any(map(np.ma.isMaskedArray, blocks)) else np).concatenate(blocks)


def cells_per_row(matrix: Any) -> int:
    """What an average row takes in memory. A sparse entry is a value and a column."""
    n, width = matrix.shape
    return int(2 * matrix.nnz // n + 1 if is_sparse(matrix) else width)


def _checked_csr(matrix: Any, name: str, zeros_count: bool) -> scipy.sparse.csr_array:
    check_sparse_shape(name, matrix.shape)
    try:
        # Neither SciPy's constructors nor our kernels check indices.
        if hasattr(matrix, "check_format"):
            copy(matrix).check_format()
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix: {error}") from error
    if zeros_count and matrix.format in ("bsr", "dia") and matrix.count_nonzero() < matrix.nnz:
        raise InputError(
            f"{name} stores zeros, which in the {matrix.format.upper()} format may be costs or "
            "padding; list the allowed pairs in a COO or CSR array"
        )
    return scipy.sparse.csr_array(matrix)


def _read_sparse(location: str) -> Any:
    system, path = resolve(location)
    try:
        with system.open(path, "rb") as file:
            _check_archive(file, location)
            file.seek(0)
            return scipy.sparse.load_npz(file)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{location} does not exist") from error
    except (ValueError, KeyError, EOFError, TypeError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(
            f"{location} is not a sparse matrix from scipy.sparse.save_npz ({error}); "
            "save a dense array as .npy"
        ) from error


def _check_archive(file: IO[bytes], location: str) -> None:
    """By its list of contents and its shape, before anything large is unpacked."""
    with zipfile.ZipFile(file) as archive:
        if "shape.npy" in archive.namelist():
            check_sparse_shape(location, tuple(np.load(archive.open("shape.npy")).tolist()))
        size = sum(member.file_size for member in archive.infolist())
    if size > (memory := psutil.virtual_memory().total):
        raise InputError(
            f"{location} unpacks to {size / 1e9:,.1f} GB, and a sparse matrix is held whole in "
            f"this machine's {memory / 1e9:,.1f} GB of memory; use a part of it"
        )


def _join_npy_files(pattern: str) -> da.Array:
    """The rows of all files that match, in natural order."""
    system, path = resolve(pattern)
    names = [name for name in system.glob(path) if not os.path.basename(name).startswith(".")]
    names.sort(key=natural_order)
    parts = [StoredMatrix.at(sibling(pattern, system, name)) for name in names]
    if not parts:
        raise InputError(f"{pattern} matches no file")
    for part in parts:
        if part.ndim != 2 or part.shape[1:] != parts[0].shape[1:]:
            raise InputError(
                f"{part.location} has the shape {part.shape}, but the files of {pattern} must "
                f"each hold rows with the same columns, and the first has {parts[0].shape}"
            )
    chunks = max(_CHUNK_CELLS // max(parts[0].shape[1], 1), 1), -1
    joined: da.Array = da.concatenate([as_dask(part, chunks) for part in parts])
    return joined


def _open_location(location: str) -> Any:
    if file_name(location).lower().endswith(".npz"):
        return _read_sparse(location)
    is_pattern = is_npy(location) and glob.has_magic(file_name(location))
    if is_pattern and not Folder.at(location).is_file():
        return _join_npy_files(location)
    return StoredMatrix.at(location)


def _as_matrix(source: Any, name: str) -> Any:
    if isinstance(source, zarr.Array) and isinstance(source.store, LocalStore):
        source = source.store.root / source.path
    if isinstance(source, str | os.PathLike):
        return _open_location(absolute(source))
    if isinstance(source, zarr.Array):
        reader, is_in_memory = read_handle(source, name), isinstance(source.store, MemoryStore)
        return reader[...] if is_in_memory else as_dask(reader, reader.chunks)
    if isinstance(source, da.Array):
        return source.copy().compute_chunk_sizes() if np.isnan(source.shape).any() else source
    if isinstance(source, BlockedArray | np.memmap | np.ma.MaskedArray) or is_sparse(source):
        return source
    try:
        return np.asarray(source)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array of numbers: {error}") from error
