"""A user's array on disk or in a bucket: a Zarr array or a `.npy` file."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import fsspec
import numpy as np
import zarr
from zarr.core.sync import sync

from scalable_pot._errors import InputError
from scalable_pot._execute.progress import log
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.locations import is_url
from scalable_pot._stores.zarr_reader import ZarrReader
from scalable_pot._types import Array

_CHUNK_NAME = re.compile(r"(c[/.])?\d+([/.]\d+)*")
_METADATA = {"zarr.json", ".zarray"}


@dataclass(frozen=True)
class StoredMatrix:
    """A location that each task opens for itself, once."""

    location: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @staticmethod
    def at(location: str) -> "StoredMatrix":
        reader = _open(location)
        if isinstance(reader, ZarrReader):
            with suppress(PermissionError):  # who may read may not always list
                _check_chunks(reader.array, location)
        return StoredMatrix(location, reader.shape, reader.dtype)

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of what must be decoded whole. None where any rows can be read alone."""
        return None if _is_npy(self.location) else tuple(self._reader.chunks)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, rows: Any) -> Array:
        if _is_npy(self.location) and not is_url(self.location):
            # Mapped anew, since the pages of a lasting map would count as the worker's memory.
            return np.array(_open(self.location)[rows])
        return np.asarray(self._reader[rows])

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _reader(self) -> Any:
        return _open(self.location)


def read_handle(array: zarr.Array[Any], name: str) -> ZarrReader:
    """For an array that only the caller's own handle can reach."""

    async def list_files() -> list[str]:  # `nchunks_initialized` takes quadratic time
        folder = f"{array.path}/".lstrip("/")
        return [key.removeprefix(folder) async for key in array.store.list_prefix(folder)]

    if array.store.supports_listing:
        with suppress(PermissionError):
            _warn_of_absent_chunks(array, name, sync(list_files()))
    return ZarrReader(array, name)


def _is_npy(location: str) -> bool:
    return location.lower().endswith(".npy")


def _open(location: str) -> Any:
    try:
        if _is_npy(location):
            return _RemoteNpy(location) if is_url(location) else np.load(location, mmap_mode="r")
        array = zarr.open_array(location, mode="r")
    except (ValueError, EOFError, NotADirectoryError, FileNotFoundError) as error:
        system, path = fsspec.url_to_fs(location)
        if not system.exists(path):
            raise InputError(f"{location} does not exist") from error
        raise InputError(
            f"{location} is not a Zarr array, a .npy file of numbers or a table "
            "(for a Zarr group, give the path of the array inside it)"
        ) from error
    return ZarrReader(array, location)


def _check_chunks(array: zarr.Array[Any], location: str) -> None:
    sizes = Folder.at(location).sizes()
    for name, size in sizes.items():
        if size == 0 and _CHUNK_NAME.fullmatch(name):  # an empty shard would pass for absent
            raise InputError(f"cannot read {location}: its chunk {name} is cut short to nothing")
    _warn_of_absent_chunks(array, location, sizes)


def _warn_of_absent_chunks(array: zarr.Array[Any], name: str, files: Collection[str]) -> None:
    if not array.size or _METADATA.isdisjoint(files):  # a web server may list nothing
        return
    sides = zip(array.shape, array.shards or array.chunks, strict=True)
    count = math.prod(math.ceil(side / chunk) for side, chunk in sides)
    if (absent := count - sum(map(bool, map(_CHUNK_NAME.fullmatch, files)))) > 0:
        log.warning(
            f"{name} lacks {absent:,} of its {count:,} chunks, which read as "
            f"{array.fill_value or 0}. That is right only if they held nothing else."
        )


class _RemoteNpy:
    """Reads row ranges of a `.npy` file that cannot be mapped into memory."""

    def __init__(self, url: str) -> None:
        self.url = url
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
        data = self.fs.cat_file(self.path, start=start, end=end)
        if len(data) < end - start:
            raise InputError(f"cannot read {self.url}: it is cut short")
        return np.frombuffer(data, self.dtype, last - first).copy()
