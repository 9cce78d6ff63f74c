"""The columns that are no features: the ids of rows, and the marks of known positives."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.part import as_text, plain
from scalable_pot._types import Array, Bools


def read_ids(cells: pa.Array) -> Array:
    """Integers as int64, and all else as str objects."""
    cells = plain(cells)
    is_int64 = pa.types.is_integer(cells.type) and cells.type != pa.uint64()
    cells = cells.cast(pa.int64()) if is_int64 and not cells.null_count else as_text(cells)
    ids: Array = cells.to_numpy(zero_copy_only=False)
    return ids


def id_keys(ids: Array) -> pa.Array:
    """What ids are matched by, so that 7 in one table is "7" or "7.0" in another. Null if empty."""
    text = pc.utf8_trim_whitespace(pa.array(ids).cast(pa.string()))
    if ids.dtype.kind == "O":
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
    return pc.if_else(pc.equal(text, ""), None, text)


def are_among(ids: Array, keys: pa.Array) -> Bools:
    found: Bools = pc.is_in(id_keys(ids), keys, skip_nulls=True).to_numpy(zero_copy_only=False)
    return found


def join_ids(pieces: list[Array]) -> Array:
    """Where some pieces have text for ids, the integers become text too."""
    if any(piece.dtype.kind == "O" for piece in pieces):
        pieces = [as_objects(piece) for piece in pieces]
    return np.concatenate(pieces)


def as_objects(ids: Array) -> Array:
    return ids if ids.dtype.kind == "O" else ids.astype(str).astype(object)
