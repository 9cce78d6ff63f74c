"""Arrays in the scratch folder, and runs of them as one lazy array.

A piece of numbers is a file of bare bytes, so that any of its rows can be read alone, straight into
a block. Its name holds its checksum, so that no attempt can mistake another's rows for its own.
"""

import io
import os
import uuid
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa

from scalable_pot._data.blocking import spans_of
from scalable_pot._data.tables.ids import as_objects
from scalable_pot._errors import RunError
from scalable_pot._stores.locations import is_url, resolve
from scalable_pot._types import Array

_TEXT = pa.schema({"text": pa.string()})


@dataclass(frozen=True)
class Stored:
    url: str
    shape: Sequence[int]
    dtype: str
    checksum: int
    shift: int = 0  # Added to each value: from positions in a part to positions in the table.

    @staticmethod
    def write(prefix: str, values: Array) -> "Stored":
        if values.dtype.kind == "O":
            data = memoryview(pa.record_batch([values], schema=_TEXT).serialize())
        else:
            data = np.ascontiguousarray(values).data.cast("B")
        checksum = zlib.crc32(data)
        save(url := f"{prefix}-{checksum:08x}", data)
        return Stored(url, values.shape, values.dtype.name, checksum)

    def __len__(self) -> int:
        return self.shape[0]

    def is_intact(self) -> bool:
        system, path = resolve(self.url)
        try:
            return zlib.crc32(system.cat_file(path)) == self.checksum
        except FileNotFoundError:
            return False

    def read_into(self, target: Array, start: int) -> None:
        """Fill `target` with the rows from `start` on."""
        try:
            if self.dtype == "object":
                self._read_text(target, start)
            elif self.dtype == target.dtype:
                self._read_numbers(target, start)
            else:
                self._read_numbers(values := np.empty(target.shape, self.dtype), start)
                _copy(values, target)
        except (FileNotFoundError, EOFError, pa.ArrowException) as error:
            raise RunError(
                f"the staged rows at {self.url} are missing or damaged; every worker must see "
                "the scratch folder. Run again to stage them anew"
            ) from error

    def _read_text(self, target: Array, start: int) -> None:
        system, path = resolve(self.url)
        text = pa.ipc.read_record_batch(pa.py_buffer(system.cat_file(path)), _TEXT).column(0)
        target[:] = text[start : start + len(target)].to_numpy(zero_copy_only=False)

    def _read_numbers(self, target: Array, start: int) -> None:
        first, data = start * target[:1].nbytes, target.data.cast("B")
        if is_url(self.url):
            system, path = resolve(self.url)
            stored = system.cat_file(path, start=first, end=first + len(data))
            count = io.BytesIO(stored).readinto(data)
        else:
            with open(self.url, "rb") as file:
                file.seek(first)
                count = file.readinto(data)
        if count != len(data):
            raise EOFError
        if self.shift:
            target += self.shift


def save(url: str, data: bytes | memoryview) -> None:
    """Write a file whole or not at all. A folder that has been deleted is not made again."""
    if is_url(url):
        system, path = resolve(url)
        system.pipe_file(path, bytes(data))
        return
    with open(draft := f"{url}.{uuid.uuid4().hex}", "wb") as file:
        file.write(data)
    os.replace(draft, url)


class Joined:
    """Pieces one after another, all in memory or all stored."""

    def __init__(self, pieces: Sequence[Any]) -> None:
        self._pieces = [piece for piece in pieces if len(piece)]
        self._starts = list(accumulate(map(len, self._pieces), initial=0))
        self.is_stored = isinstance(self._pieces[0], Stored)
        self.dtype = np.result_type(*{piece.dtype for piece in self._pieces})
        self.shape = self._starts[-1], *self._pieces[0].shape[1:]

    def loader(self, span: range) -> Callable[[], Array]:
        """A task for these rows, which refers to no other piece."""
        first, stop = (
            bisect_right(self._starts, span.start) - 1,
            bisect_left(self._starts, span.stop),
        )
        shape, skipped = (len(span), *self.shape[1:]), span.start - self._starts[first]
        return partial(_load, self._pieces[first:stop], skipped, shape, self.dtype)

    def array(self, rows: int, convert: Callable[[Array], Array] = np.asarray) -> Array | da.Array:
        """All rows, converted in blocks of `rows`: lazily if they are stored."""
        spans = spans_of(self.shape[0], rows)
        loaders = [partial(_converted, convert, self.loader(span)) for span in spans]
        meta = convert(np.empty((0, *self.shape[1:]), self.dtype))
        if not self.is_stored:
            whole = np.empty((self.shape[0], *meta.shape[1:]), meta.dtype)
            for span, load in zip(spans, loaders, strict=True):
                whole[span.start : span.stop] = load()
            return whole
        name, tail = f"staged-{uuid.uuid4().hex}", meta.shape[1:]
        graph = {(name, at, *(0 for _ in tail)): (load,) for at, load in enumerate(loaders)}
        return da.Array(graph, name, (tuple(map(len, spans)), *zip(tail)), meta=meta)


def _load(pieces: Sequence[Any], skipped: int, shape: tuple[int, ...], dtype: Any) -> Array:
    block, done = np.empty(shape, dtype), 0
    for piece in pieces:
        target = block[done : done + len(piece) - skipped]
        if isinstance(piece, Stored):
            piece.read_into(target, skipped)
        else:
            _copy(piece[skipped : skipped + len(target)], target)
        done, skipped = done + len(target), 0
    return block


def _copy(values: Array, target: Array) -> None:
    """Where some pieces have text for ids, the integers become text too."""
    target[:] = as_objects(values) if target.dtype.kind == "O" else values


def _converted(convert: Callable[[Array], Array], load: Callable[[], Array]) -> Array:
    return convert(load())
