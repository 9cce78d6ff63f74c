"""A user's array on disk or in a bucket: a Zarr array or a `.npy` file.

A read gives the values that the array stands for, or an error: never those of a damaged chunk.
"""

import base64
import math
import re
import struct
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import dask.array as da
import dask.config
import numpy as np
import zarr

from scalable_pot._errors import InputError, log
from scalable_pot._stores.folder import NO_SUCH_FILE, Folder
from scalable_pot._stores.locations import file_name, is_url, outages_as_os_errors, resolve
from scalable_pot._stores.zarr_internals import refusing_short_chunks, stored_keys
from scalable_pot._types import Array

_CHUNK_NAME = re.compile(r"(?:c[/.])?(\d+)(?:[/.]\d+)*")
_METADATA = {"zarr.json", ".zarray"}


@dataclass(frozen=True)
class StoredMatrix:
    """A location that each task opens for itself, once."""

    location: str = field(repr=False)  # it may hold a signature
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @staticmethod
    def at(location: str) -> "StoredMatrix":
        reader = _open(location)
        if isinstance(reader, ZarrReader):
            with suppress(PermissionError), outages_as_os_errors():  # a reader may not list
                _check_chunks(reader.array, location)
        return StoredMatrix(location, reader.shape, reader.dtype)

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of what must be decoded whole. None where any rows can be read alone."""
        return None if is_npy(self.location) else tuple(self._reader.chunks)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, rows: Any) -> Array:
        return np.asarray(self._reader[rows])

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _reader(self) -> Any:
        reader = _open(self.location)
        if (reader.shape, reader.dtype) != (self.shape, self.dtype):
            raise InputError(f"{self.location} has changed since it was opened; run again")
        return reader


def as_dask(array: Any, chunks: tuple[int, ...]) -> da.Array:
    """With a fresh name each time, since Dask's keys would not notice that a file was rewritten."""
    meta = np.empty((0,) * array.ndim, array.dtype)
    lazy: da.Array = da.from_array(array, chunks, name=False, meta=meta)
    return lazy


def read_handle(array: zarr.Array[Any], name: str) -> "ZarrReader":
    """For an array that only the caller's own handle can reach."""
    if array.store.supports_listing:
        with suppress(PermissionError), outages_as_os_errors():
            _check_absent_chunks(array, name, stored_keys(array))
    return ZarrReader(array, name)


def is_npy(location: str) -> bool:
    return file_name(location).lower().endswith(".npy")


def _open(location: str) -> Any:
    try:
        if is_npy(location):
            return _NpyReader(location)
        array = zarr.open_array(location, mode="r")
    except InputError:
        raise
    except (ValueError, EOFError, *NO_SUCH_FILE) as error:
        system, path = resolve(location)
        if not system.exists(path):
            raise InputError(f"{location} does not exist") from error
        raise InputError(
            f"{location} is not a Zarr array, a .npy file of numbers or a table "
            "(for a Zarr group, give the path of the array inside it)"
        ) from error
    return ZarrReader(array, location)


class _NpyReader:
    """Reads ranges of rows. A map into memory would crash if the file were rewritten meanwhile."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._system, self._path = resolve(location)
        formats = np.lib.format
        with self._system.open(self._path, "rb", cache_type="none") as file:
            is_first = formats.read_magic(file) == (1, 0)
            read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
            try:
                self.shape, self._by_column, self.dtype = read(file)
            except ValueError as error:
                if "range requests" in str(error):  # fsspec's words, before it fetches the file
                    raise self._ignores_ranges() from error
                raise
            self._offset = file.tell()

    def __getitem__(self, rows: slice | tuple[slice, ...]) -> Array:
        if isinstance(rows, tuple):
            return self[rows[0]][:, rows[1]]
        n, width = self.shape
        first, last, _ = rows.indices(n)
        if not self._by_column:
            return self._cells(first * width, last * width).reshape(last - first, width)
        return np.array([self._cells(k * n + first, k * n + last) for k in range(width)]).T

    def _cells(self, first: int, last: int) -> Array:
        start, end = (self._offset + cell * self.dtype.itemsize for cell in (first, last))
        if is_url(self._location):
            reply = self._system.cat_file(self._path, start=start, end=end) if end > start else b""
            data = np.frombuffer(bytearray(reply), np.uint8)
        else:
            data = np.fromfile(self._path, np.uint8, end - start, offset=start)
        if len(data) < end - start:
            raise InputError(f"cannot read {self._location}: it is cut short, or has changed")
        if len(data) > end - start:
            raise self._ignores_ranges()
        return data.view(self.dtype)

    def _ignores_ranges(self) -> InputError:
        return InputError(
            f"cannot read {self._location} in parts: its server ignores requests for a range of "
            "bytes; download the file first"
        )


class ZarrReader:
    """Applies the CF conventions, by which xarray packs numbers and marks missing ones."""

    def __init__(self, array: zarr.Array[Any], name: str) -> None:
        self.array, self._name = array, name
        self._guarded = refusing_short_chunks(array)
        self.shape, self.ndim, self.chunks = array.shape, array.ndim, array.chunks
        try:
            self._scale = float(np.asarray(array.attrs.get("scale_factor", 1)).item())
            self._offset = float(np.asarray(array.attrs.get("add_offset", 0)).item())
            self._gap_marks = _gap_marks(array)
        except (TypeError, ValueError, struct.error) as error:
            raise InputError(
                f"the scale_factor, add_offset or _FillValue of {name} is not a number ({error})"
            ) from error
        self.dtype = self._unpack(np.empty(0, array.dtype)).dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return ZarrReader, (self.array, self._name)

    def __getitem__(self, rows: Any) -> Array:
        stored = self._read(rows)
        if len(self._gap_marks) and (gaps := np.isin(stored, self._gap_marks)).any():
            place = np.argwhere(gaps)[0]
            first = getattr(rows[0] if isinstance(rows, tuple) else rows, "start", None) or 0
            raise InputError(
                f"{self._name} lacks a value in row {first + place[0]} (counted from 0): "
                f"{stored[tuple(place)]} is its _FillValue or missing_value; fill or drop the gaps"
            )
        return self._unpack(stored)

    def _read(self, rows: Any) -> Array:
        try:
            with outages_as_os_errors():
                stored = np.asarray(self._guarded[rows])
                fill = self.array.fill_value or 0
                if stored.ndim and stored.size and np.all(stored[-1] == fill):
                    # An array that has been deleted would read the same.
                    zarr.open_array(self.array.store_path, mode="r")
                return stored
        except Exception as error:  # each codec has errors of its own
            if not _is_damage(error):
                raise
            raise InputError(
                f"cannot read {self._name}: it is gone, or a chunk is damaged or cut short "
                f"({error})"
            ) from error

    def _unpack(self, stored: Array) -> Array:
        if stored.dtype.kind == "i" and self.array.attrs.get("_Unsigned") in ("true", True):
            stored = stored.view(stored.dtype.str.replace("i", "u"))
        if (self._scale, self._offset) == (1, 0) or stored.dtype.kind not in "iuf":
            return stored
        return stored.astype(np.float64) * self._scale + self._offset


def _gap_marks(array: zarr.Array[Any]) -> Array:
    marks: list[Any] = [array.attrs.get("_FillValue"), array.attrs.get("missing_value")]
    if "_ARRAY_DIMENSIONS" in array.attrs:  # in Zarr's format 2, xarray has no such attribute
        marks.append(array.fill_value)
    numbers = [np.ravel(_from_json(mark)) for mark in marks if mark is not None]
    found = np.concatenate([[], *numbers]) if array.dtype.kind in "iuf" else np.empty(0)
    return found.astype(array.dtype) if array.dtype.kind == "f" else found


def _from_json(mark: Any) -> Any:
    """xarray writes a float as the Base64 of its eight bytes."""
    if not isinstance(mark, str):
        return mark
    return struct.unpack("<d", base64.b64decode(mark)) if mark.endswith("=") else float(mark)


def _is_damage(error: Exception) -> bool:
    """Whether the bytes are at fault, as opposed to a disk, the network or the credentials."""
    if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
        # A decompressor's OSError has no number.
        return error.errno is None and not isinstance(error, ConnectionError | TimeoutError)
    return not isinstance(error, MemoryError)


def _check_chunks(array: zarr.Array[Any], location: str) -> None:
    sizes = Folder.at(location).sizes()
    for name, size in sizes.items():
        if size == 0 and _CHUNK_NAME.fullmatch(name):  # an empty shard would pass for absent
            raise InputError(f"cannot read {location}: its chunk {name} is cut short to nothing")
    _check_absent_chunks(array, location, sizes)


def _check_absent_chunks(array: zarr.Array[Any], name: str, files: Collection[str]) -> None:
    """Zarr writes no chunk that holds only the fill value, so an absent one may not be lost."""
    if array.ndim != 2 or not array.size or _METADATA.isdisjoint(files):
        return  # no matrix, or a web server that lists nothing
    (n, width), (height, breadth) = array.shape, array.shards or array.chunks
    stripes, fill = math.ceil(n / height), array.fill_value or 0
    found = [int(match[1]) for match in map(_CHUNK_NAME.fullmatch, files) if match]
    count = stripes * math.ceil(width / breadth)
    if len(found) >= count or dask.config.get("scalable-pot.allow-absent-chunks", False):
        return
    lacks = f"{name} lacks {count - len(found):,} of its {count:,} chunks, which read as {fill}"
    if len(set(found)) < stripes:
        first = min(set(range(len(found) + 1)) - set(found)) * height
        raise InputError(
            f"{lacks}, among them all of rows {first:,} to {min(first + height, n) - 1:,}. If the "
            f"array was copied or written in part, complete it. If those rows do hold only {fill}, "
            "set DASK_SCALABLE_POT__ALLOW_ABSENT_CHUNKS=True in the environment, or "
            "scalable-pot.allow-absent-chunks in Dask's configuration"
        )
    log.warning("%s. That is right only if they held nothing else.", lacks)
