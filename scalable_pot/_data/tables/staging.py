"""Parts as Zarr groups in the scratch folder, and those as lazy arrays.

Each piece is an array of one chunk, so a part is written without knowing its length. The
group's attributes come last, and mark the part as complete.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.base import tokenize
from zarr.codecs import BloscCodec, Crc32cCodec

from scalable_pot._data.tables.cells import Piece
from scalable_pot._errors import RunError
from scalable_pot._types import Array

# Zarr reads a missing chunk as the fill value, so ours are values that no piece starts with.
_NEVER: dict[str, Any] = {"f": np.inf, "i": np.iinfo(np.int64).min, "O": "\uffff"}
_UNREADABLE = OSError, ValueError, KeyError, TypeError, RuntimeError


@dataclass(frozen=True)
class Stored:
    url: str
    rows: int
    dtype: str


@dataclass(frozen=True)
class StagedPart:
    features: list[Stored]
    ids: list[Stored]
    positives: list[Stored]

    @property
    def rows(self) -> int:
        return sum(stored.rows for stored in self.features + self.positives)


def write_part(url: str, pieces: Iterable[Piece]) -> StagedPart:
    staged = StagedPart([], [], [])
    for number, piece in enumerate(pieces):
        for role, stored in vars(staged).items():
            values = getattr(piece, role)
            if values is not None and len(values):
                stored.append(_write(f"{url}/{role}-{number}", values))
    zarr.open_group(url, mode="a").attrs["complete"] = asdict(staged)
    return staged


def find_part(url: str) -> StagedPart | None:
    """The part that an earlier run staged here, if all of it is still there."""
    try:
        listing: Any = zarr.open_group(url, mode="r").attrs["complete"]
        roles = {role: [Stored(**entry) for entry in listing[role]] for role in listing}
        arrays = (zarr.open_array(one.url, mode="r") for many in roles.values() for one in many)
        return StagedPart(**roles) if all(a.nchunks_initialized for a in arrays) else None
    except _UNREADABLE:
        return None


def lazy_features(stored: Sequence[Stored], width: int) -> da.Array:
    dtype = np.result_type(*{one.dtype for one in stored})
    return _lazy([partial(_load, one.url, dtype) for one in stored], stored, dtype, (width,))


def lazy_ids(parts: Sequence[StagedPart]) -> da.Array:
    stored = [one for part in parts for one in part.ids]
    dtype = np.result_type(*{one.dtype for one in stored})
    return _lazy([partial(_load, one.url, dtype) for one in stored], stored, dtype, ())


def lazy_positions(parts: Sequence[StagedPart]) -> da.Array:
    """Positions in the whole table, from positions within each part."""
    starts = np.cumsum([0, *(part.rows for part in parts)])
    loaders = [
        partial(_load_shifted, one.url, int(start))
        for part, start in zip(parts, starts, strict=False)
        for one in part.ids
    ]
    return _lazy(loaders, [one for part in parts for one in part.ids], np.dtype(np.int64), ())


def as_dtype(values: Array, dtype: np.dtype[Any]) -> Array:
    """Convert a piece. Where some pieces have text for ids, the integers become text too."""
    if dtype.kind == "O" and values.dtype.kind == "i":
        values = values.astype(str)
    return values.astype(dtype, copy=False)


def _write(url: str, values: Array) -> Stored:
    array = zarr.create_array(
        url,
        shape=values.shape,
        chunks=values.shape,
        dtype=str if values.dtype.kind == "O" else values.dtype,
        fill_value=_NEVER[values.dtype.kind],
        compressors=[BloscCodec(cname="lz4", clevel=1), Crc32cCodec()],
        overwrite=True,
    )
    array[...] = values
    return Stored(url, len(values), values.dtype.name)


def _load(url: str, dtype: np.dtype[Any]) -> Array:
    advice = "every worker must see the scratch folder; delete it and run again"
    try:
        array = zarr.open_array(url, mode="r")
        values = np.asarray(array[...])
    except _UNREADABLE as error:
        raise RunError(f"the staged rows at {url} are missing or damaged; {advice}") from error
    if values.flat[0] == array.fill_value:
        raise RunError(f"the staged rows at {url} are missing; {advice}")
    return as_dtype(values, dtype)


def _load_shifted(url: str, start: int) -> Array:
    return _load(url, np.dtype(np.int64)) + start


def _lazy(
    loaders: Sequence[Callable[[], Array]],
    stored: Sequence[Stored],
    dtype: np.dtype[Any],
    tail: tuple[int, ...],
) -> da.Array:
    name = f"staged-{tokenize([one.url for one in stored])}"
    graph = {(name, at, *(0 for _ in tail)): (load,) for at, load in enumerate(loaders)}
    chunks = (tuple(one.rows for one in stored), *((size,) for size in tail))
    return da.Array(graph, name, chunks, meta=np.empty((0, *tail), dtype))
