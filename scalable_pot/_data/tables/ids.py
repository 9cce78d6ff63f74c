"""The columns that are no features: the ids of rows, and the marks of known positives."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.numerals import tidied
from scalable_pot._data.tables.part import BadCellError, plain
from scalable_pot._types import Array, Bools

_POSITIVE = r"^(\+?1([.,]0*)?|true|yes)$"
_UNLABELED = r"^((-?0|[-\x{2212}]1)([.,]0*)?|false|no)$"


def as_text(cells: pa.Array) -> pa.Array:
    """Any single values as text, with "" for null and no exponent for a whole float."""
    cells = plain(cells)
    if getattr(cells.type, "extension_name", None) == "arrow.uuid":
        return pa.array([str(key or "") for key in cells.to_pylist()], pa.string())
    try:
        text = cells.cast(pa.string())
    except pa.ArrowException:
        problem = f"{cells.type} values are neither text nor numbers; convert the column"
        raise BadCellError(0, problem) from None
    if cells.type in (pa.float32(), pa.float64()):
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        text = pc.if_else(whole, cells.cast(pa.int64(), safe=False).cast(pa.string()), text)
    return text.fill_null("")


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


def read_marks(cells: pa.Array) -> Bools:
    """Which cells of a label column mark a known positive."""
    cells = as_text(cells).dictionary_encode()
    words = tidied(cells.dictionary).fill_null("0")
    positive = pc.match_substring_regex(words, _POSITIVE)
    known = pc.or_(positive, pc.match_substring_regex(words, _UNLABELED))
    if (row := pc.index(known.take(cells.indices), False).as_py()) >= 0:
        raise BadCellError(
            row,
            f"{cells[row].as_py()[:40]!r} is not a label; 1, true or yes marks a known "
            "positive, and 0, -1, false, no or an empty cell an unlabeled row",
        )
    marked: Bools = positive.take(cells.indices).to_numpy(zero_copy_only=False)
    return marked
