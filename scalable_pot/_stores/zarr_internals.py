"""The only use of Zarr's private parts. Each is for something that it has no interface for."""

import dataclasses
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec, ShardingCodec
from zarr.core.sync import sync

_BLOSC_LENGTH = slice(12, 16)  # where its header gives the length of a compressed chunk


def stored_keys(array: zarr.Array[Any]) -> list[str]:
    """The names of an array's files. `nchunks_initialized` only counts, in quadratic time."""

    async def list_keys() -> list[str]:
        folder = f"{array.path}/".lstrip("/")
        return [key.removeprefix(folder) async for key in array.store.list_prefix(folder)]

    return sync(list_keys())


def refusing_short_chunks(array: zarr.Array[Any]) -> zarr.Array[Any]:
    """The same array, but a Blosc chunk that is cut short raises EOFError."""
    metadata: Any = array.metadata
    if metadata.zarr_format == 3:
        metadata = dataclasses.replace(metadata, codecs=_guard(metadata.codecs))
    elif isinstance(metadata.compressor, numcodecs.Blosc):
        metadata = dataclasses.replace(metadata, compressor=_WholeBlosc())
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))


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
