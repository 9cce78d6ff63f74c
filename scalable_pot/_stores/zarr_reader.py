"""The values that a user's Zarr array stands for, or an error: never those of a damaged chunk."""

import base64
import dataclasses
import struct
from functools import cached_property
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec, ShardingCodec

from scalable_pot._errors import InputError
from scalable_pot._stores.locations import outages_as_os_errors
from scalable_pot._types import Array

_BLOSC_LENGTH = slice(12, 16)  # where its header gives the length of a compressed chunk


class ZarrReader:
    """Applies the CF conventions, by which xarray packs numbers and marks missing ones."""

    def __init__(self, array: zarr.Array[Any], name: str) -> None:
        self.array, self._name = array, name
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
                if (
                    stored.ndim
                    and stored.size
                    and np.all(stored[-1] == (self.array.fill_value or 0))
                ):
                    # An array that has been deleted would read the same.
                    zarr.open_array(self.array.store_path, mode="r")
                return stored
        except Exception as error:  # each codec has errors of its own
            if _is_the_machine_s_fault(error):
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

    @cached_property
    def _guarded(self) -> zarr.Array[Any]:
        metadata: Any = self.array.metadata
        if metadata.zarr_format == 3:
            metadata = dataclasses.replace(metadata, codecs=_guard(metadata.codecs))
        elif isinstance(metadata.compressor, numcodecs.Blosc):
            metadata = dataclasses.replace(metadata, compressor=_WholeBlosc())
        return zarr.Array(zarr.AsyncArray(metadata, self.array.store_path))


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


def _is_the_machine_s_fault(error: Exception) -> bool:
    if isinstance(error, MemoryError | ConnectionError | TimeoutError):
        return True
    # A decompressor's OSError has no number.
    is_numbered = isinstance(error, OSError) and error.errno is not None
    return is_numbered and not isinstance(error, FileNotFoundError | PermissionError)


class _WholeBlosc(numcodecs.Blosc):  # type: ignore[misc]
    """Blosc trusts its header, and would decode whatever memory follows a short chunk."""

    def decode(self, buf: Any, out: Any = None) -> Any:
        data = np.frombuffer(buf, np.uint8)
        if len(data) < max(int.from_bytes(data[_BLOSC_LENGTH], "little"), _BLOSC_LENGTH.stop):
            raise EOFError("it is shorter than its Blosc header says")
        return super().decode(buf, out)


class _WholeBloscCodec(BloscCodec):
    _blosc_codec = _WholeBlosc()


def _guard(codecs: tuple[Any, ...]) -> tuple[Any, ...]:
    def guarded(codec: Any) -> Any:
        if isinstance(codec, ShardingCodec):
            return dataclasses.replace(codec, codecs=_guard(codec.codecs))
        return _WholeBloscCodec() if codec.to_dict()["name"].endswith("blosc") else codec

    return tuple(map(guarded, codecs))
