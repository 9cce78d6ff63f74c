"""The arrays of a result store. One task writes one chunk, and a lost chunk never reads as data."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dask.array as da
import fsspec
import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from scalable_pot._errors import InputError
from scalable_pot._types import Array

FORMAT = "scalable_pot.result"
FORMAT_VERSION = 1

_NEVER_VALID: dict[str, Any] = {"i": -1, "f": np.nan, "T": ""}


def start_store(url: str) -> None:
    """An empty group at a place that belongs to this run."""
    zarr.create_group(url, overwrite=True)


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
        fill_value=_NEVER_VALID.get(dtype.kind, 0),
        compressors=[BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"), Crc32cCodec()],
    )
    return _writing_every_chunk(array)


def write_small(url: str, arrays: Mapping[str, Array]) -> None:
    """Arrays of one chunk each, which the coordinator holds."""
    for name, values in arrays.items():
        create_array(url, name, values.shape, values.shape, values.dtype)[...] = values


def write_chunks(url: str, index: int, chunks: Mapping[str, Array]) -> None:
    """Chunk `index` of each named array. In a two-dimensional one, the start of row `index`."""
    for name, values in chunks.items():
        array = _writing_every_chunk(zarr.open_array(url, path=name, mode="r+", zarr_format=3))
        if array.ndim == 1:
            array.blocks[index] = values.astype(array.dtype, copy=False)
        else:
            padded = np.full(array.shape[1], array.fill_value, array.dtype)
            padded[: len(values)] = values
            array[index] = padded


def measure(url: str) -> dict[str, int]:
    """The stored bytes of each array's chunks: what `verify` later expects to find."""
    fs, root = fsspec.url_to_fs(url)
    fs.invalidate_cache()
    sizes: dict[str, int] = {}
    for path, details in fs.find(root, detail=True).items():
        name, is_chunk, index = path.removeprefix(root).strip("/").rpartition("/c/")
        if is_chunk and index.replace("/", "").isdigit():
            sizes[name] = sizes.get(name, 0) + details["size"]
    return sizes


def verify(url: str, expected: Mapping[str, int]) -> None:
    found = measure(url)
    for name, size in expected.items():
        if found.get(name) != size:
            raise InputError(f"{url} is damaged: a chunk of {name!r} is missing or truncated")


def read_small(url: str, name: str) -> Array:
    with _reading(url, name):
        array = zarr.open_array(url, path=name, mode="r", zarr_format=3)
        return np.asarray(array[...])


def lazy_array(url: str, name: str) -> da.Array:
    with _reading(url, name):
        array = zarr.open_array(url, path=name, mode="r", zarr_format=3)
    dtype = object if array.dtype.kind == "T" else array.dtype
    chunks = da.core.normalize_chunks(array.chunks, array.shape)
    reader = _ChunkReader(url, name, array.shape, np.dtype(dtype))
    # A fresh name each time, since Dask's keys would not notice that a store was rewritten.
    lazy: da.Array = da.from_array(reader, chunks, name=False, meta=np.empty(0, dtype))
    return lazy


class _ChunkReader:
    def __init__(self, url: str, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.url, self.name, self.shape, self.dtype, self.ndim = url, name, shape, dtype, len(shape)

    def __getitem__(self, selection: Any) -> Array:
        with _reading(self.url, self.name):
            array = zarr.open_array(self.url, path=self.name, mode="r", zarr_format=3)
            values = np.asarray(array[selection], self.dtype)
        # Ids may hold any value, so only `verify` can vouch for them.
        if (
            self.name != "ids"
            and (np.isnan(values) if values.dtype.kind == "f" else values < 0).any()
        ):
            raise InputError(f"{self.url} is damaged: a chunk of {self.name!r} is missing")
        return values


@contextmanager
def _reading(url: str, name: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, RuntimeError, ValueError) as error:
        raise InputError(f"{url} is damaged: cannot read {name!r} ({error})") from error


def _writing_every_chunk(array: zarr.Array[Any]) -> zarr.Array[Any]:
    return array.with_config({"write_empty_chunks": True})
