"""Two-dimensional inputs: arrays in memory, `.npy` files, Zarr arrays and Dask arrays."""

import os
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import scipy.sparse
import zarr
from zarr.storage import LocalStore, MemoryStore

from scalable_pot._errors import InputError
from scalable_pot._stores.arrays import StoredMatrix
from scalable_pot._stores.output import absolute
from scalable_pot._types import Array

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
        return StoredMatrix.at(absolute(source))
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
