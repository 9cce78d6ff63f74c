"""The arrays of a result store. One task writes one chunk, and a lost chunk never reads as data."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import dask.array as da
import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from scalable_pot._errors import InputError
from scalable_pot._stores import output
from scalable_pot._stores.arrays import as_dask
from scalable_pot._stores.folder import Folder
from scalable_pot._types import Array

FORMAT = "scalable_pot.result"
PREDICTION_FORMAT = "scalable_pot.prediction"
FORMAT_VERSION = output.FORMAT_VERSION

_NEVER_VALID: dict[str, Any] = {"i": -1, "f": np.nan, "T": ""}
_NEVER_A_MATCH = -2  # since -1 is the match of a row that has none


def start_store(url: str) -> None:
    """An empty group at a place that belongs to this run."""
    Folder.at(url).delete_all()  # Zarr's own `overwrite` would read the path as a pattern
    zarr.create_group(url)


def create_array(
    url: str, name: str, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: Any
) -> zarr.Array[Any]:
    dtype = np.dtypes.StringDType() if np.dtype(dtype).kind in "OUT" else np.dtype(dtype)
    array = zarr.create_array(
        url,
        name=name,
        shape=shape,
        chunks=tuple(max(size, 1) for size in chunks),
        dtype=dtype,
        fill_value=_NEVER_A_MATCH if name == "match" else _NEVER_VALID.get(dtype.kind, 0),
        compressors=[BloscCodec(cname="lz4", clevel=1, shuffle="bitshuffle"), Crc32cCodec()],
    )
    return _writing_every_chunk(array)


def reopen_array(url: str, name: str) -> zarr.Array[Any]:
    """What `create_array` returned to an earlier attempt."""
    return _writing_every_chunk(_open(url, name, "r+"))


def write_small(url: str, arrays: Mapping[str, Array]) -> None:
    """Arrays of one chunk each, which the coordinator holds."""

    def write(name: str) -> None:
        values = arrays[name]
        create_array(url, name, values.shape, values.shape, values.dtype)[...] = values

    Folder.at(url).for_each(list(arrays), write)


def write_chunks(
    arrays: Mapping[str, zarr.Array[Any]], index: int, chunks: Mapping[str, Array]
) -> None:
    """Chunk `index` of each named array. In a two-dimensional one, the start of row `index`."""
    for name, values in chunks.items():
        array = arrays[name]
        if array.ndim == 1:
            array.blocks[index] = values.astype(array.dtype, copy=False)
        else:
            padded = np.full(array.shape[1], array.fill_value, array.dtype)
            padded[: len(values)] = values
            array[index] = padded


def measure(url: str) -> dict[str, int]:
    """The stored bytes of each array's chunks: what `verify` later expects to find."""
    sizes: dict[str, int] = {}
    for path, size in Folder.at(url).sizes().items():
        name, is_chunk, index = path.rpartition("/c/")
        if is_chunk and index.replace("/", "").isdigit():
            sizes[name] = sizes.get(name, 0) + size
    return sizes


def verify(url: str, expected: Mapping[str, int]) -> None:
    found = measure(url)
    for name, size in expected.items():
        if found.get(name) != size:
            raise InputError(f"{url} is damaged: a chunk of {name!r} is missing or truncated")


def read_small(url: str, name: str) -> Array:
    with _reading(url, name):
        return np.asarray(_open(url, name)[...])


@dataclass(frozen=True)
class RowValues:
    """An array with a value per row. Reads fail, rather than return another build's values."""

    location: str
    name: str
    build: object
    array: zarr.Array[Any]
    ndim = 1

    @staticmethod
    def open(url: str, name: str, attributes: Mapping[str, Any]) -> "RowValues":
        """`attributes` are those that the store had when it was opened."""
        build = output.build_of(attributes)
        with output.unchanged(url, build), _reading(url, name):
            return RowValues(url, name, build, _open(url, name))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.array.dtype.kind == "T" else self.array.dtype)

    def __getitem__(self, rows: Any) -> Array:
        with output.unchanged(self.location, self.build), _reading(self.location, self.name):
            values = np.asarray(self.array[rows], self.dtype)
        # Ids may hold any value, so only `verify` can vouch for them.
        if self.name != "ids" and _has_fill(values, self.array.fill_value):
            raise InputError(f"{self.location} is damaged: a chunk of {self.name!r} is missing")
        return values

    def lazy(self) -> da.Array:
        return as_dask(self, self.array.chunks)


def _has_fill(values: Array, fill: Any) -> bool:
    return bool((np.isnan(values) if values.dtype.kind == "f" else values == fill).any())


def _open(url: str, name: str, mode: Literal["r", "r+"] = "r") -> zarr.Array[Any]:
    return zarr.open_array(url, path=name, mode=mode, zarr_format=3)


@contextmanager
def _reading(url: str, name: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, RuntimeError, ValueError) as error:
        raise InputError(f"{url} is damaged: cannot read {name!r} ({error})") from error


def _writing_every_chunk(array: zarr.Array[Any]) -> zarr.Array[Any]:
    return array.with_config({"write_empty_chunks": True})
