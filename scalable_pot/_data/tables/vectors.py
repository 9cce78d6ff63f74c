"""Columns of vectors: Arrow's lists, Spark ML's structures, and either of them as text."""

import re
from collections.abc import Iterable
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.numerals import Numerals, as_floats
from scalable_pot._data.tables.part import (
    EMPTY_WORDS,
    BadCellError,
    any_match,
    is_text,
    plain,
    tidied,
)
from scalable_pot._types import Array

_ENTRIES = r"(?:[-+.,\de\s]++|nan|none|null|inf|true|false)*+"
_VECTOR = re.compile(rf"[\[{{]{_ENTRIES}[\]}}]|\(\d{{1,9}}, ?\[{_ENTRIES}\], ?\[{_ENTRIES}\]\)")
_WRAPPINGS = {  # as NumPy and PyTorch print them: array([1.5]), [np.float32(1.5)] and matrices
    r"(?s)^(?:array|tensor)\((\[.*\])[^\]]*\)$": r"\1",
    r"np\.\w+\(([^)]*)\)": r"\1",
    r"\]+,?\n\s*\[+": " ",
    r"(?s)^\[+(\[[^][]*\])\]+$": r"\1",
}

# [1.5, 2] or, as Spark writes a sparse vector, (size,[indices],[values]).
_PARTS = r"(?s)^(?:\((?P<size>\d{1,9}), ?\[(?P<indices>[\d, ]*)\], ?)?[\[{](?P<values>.*)[\]}]\)?$"
_RANGE = re.compile(r"\[\d+(-| - )\d+\]|\([^][()]+\]|\[[^][()]+\)")  # [18-25], (0,10] or [0,10)
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
_SPARK_FIELDS = {"type", "size", "indices", "values"}


def vector_length(cells: pa.Array) -> int | None:
    """The length of the first vector that has entries; None for a column of single values."""
    cells = plain(cells)
    if is_text(cells.type):
        return text_length(cell.as_py() for cell in cells.drop_null())
    if not (_is_list(cells.type) or _is_spark(cells.type)):
        return None
    sizes, _, values = _split(cells)
    lengths = _lengths(sizes, values)
    filled = lengths.filter(pc.greater(lengths, 0))
    return int(filled[0].as_py()) if len(filled) else 1


def text_length(cells: Iterable[str]) -> int | None:
    """The same for text, where the first cell that is no gap decides, unless it is among ranges."""
    texts = (cell.strip().lower() for cell in cells)
    first = _unwrapped(next((text for text in texts if text not in EMPTY_WORDS), ""))
    if not _VECTOR.fullmatch(first) or any(map(_RANGE.fullmatch, chain([first], texts))):
        return None
    if first.startswith("("):
        return int(first[1:].partition(",")[0]) or None
    return len(first[1:-1].replace(",", " ").split()) or None


def is_vector(cell: str) -> bool:
    return _VECTOR.fullmatch(_unwrapped(cell.lower())) is not None


def read_vectors(cells: pa.Array, length: int) -> Array:
    """One row for each vector, of NaN where there is none."""
    if is_text(cells.type):
        cells = tidied(cells)
        for wrapping, inside in _WRAPPINGS.items() if any_match(cells, r"^\[\[|[a-z\d]\(") else ():
            cells = pc.replace_substring_regex(cells, wrapping, inside)
        if (row := pc.index(pc.match_substring(cells, "..."), True).as_py()) >= 0:
            advice = "save the vectors as lists in Parquet or JSON Lines"
            raise BadCellError(row, f"the vector was cut short to '...' in printing; {advice}")
    if cells.null_count == len(cells) and not _is_list(cells.type):
        return np.full((len(cells), length), np.nan)
    sizes, indices, values = _split(cells)
    lengths = _lengths(sizes, values)
    if (row := pc.index(pc.equal(lengths, length), False).as_py()) >= 0:
        problem = f"the list has {lengths[row]} entries where earlier ones have {length}"
        raise BadCellError(row, problem)
    entries = _entries(values)
    if not values.null_count and sizes.null_count == len(sizes):
        return entries.reshape(-1, length)

    is_sparse = np.asarray(sizes.is_valid())
    counts = pc.list_value_length(values).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(cells)), counts)
    columns = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    if is_sparse.any():
        columns[is_sparse[rows]] = _sparse_columns(indices, is_sparse, counts, length)
    vectors = np.zeros((len(cells), length), entries.dtype)
    vectors[rows, columns] = entries
    vectors[values.is_null().to_numpy(zero_copy_only=False) & ~is_sparse] = np.nan
    return vectors


def _unwrapped(text: str) -> str:
    if text.endswith(("]", ")")):
        for wrapping, inside in _WRAPPINGS.items():
            text = re.sub(wrapping, inside, text)
    return text


def _flattened(lists: pa.Array) -> pa.Array:
    """Matrices and tensors as one list each."""
    while _is_list((inner := plain(lists.flatten())).type):
        rows = np.r_[0, pc.list_value_length(lists).fill_null(0).to_numpy().cumsum()]
        entries = np.r_[0, pc.list_value_length(inner).fill_null(0).to_numpy().cumsum()]
        lists = pa.LargeListArray.from_arrays(entries[rows], inner.flatten(), mask=lists.is_null())
    return lists


def _split(cells: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Each vector's size and indices, which are null unless it is sparse, and its values."""
    if _is_list(cells.type):
        return pa.nulls(len(cells), pa.int64()), pa.nulls(len(cells)), _flattened(cells)
    if _is_spark(cells.type):
        sizes, indices, values = (
            pc.struct_field(cells, at) for at in ("size", "indices", "values")
        )
        is_sparse = pc.equal(pc.struct_field(cells, "type"), 0)
        return pc.if_else(is_sparse, sizes.cast(pa.int64(), safe=False), None), indices, values
    if not is_text(cells.type):
        raise BadCellError(0, f"{cells.type} values are not vectors, as earlier ones are")
    parts = pc.extract_regex(cells, _PARTS)
    if (row := pc.index(pc.and_(parts.is_null(), cells.is_valid()), True).as_py()) >= 0:
        raise BadCellError(row, f"{cells[row].as_py()[:40]!r} is not a vector such as [1.5, 2]")
    sizes, indices, values = parts.flatten()
    sizes = pc.if_else(pc.equal(sizes, ""), None, sizes).cast(pa.int64())
    return sizes, _words(indices), _words(values)


def _words(text: pa.Array) -> pa.Array:
    text = pc.ascii_trim_whitespace(pc.replace_substring(text, ",", " "))
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))


def _lengths(sizes: pa.Array, values: pa.Array) -> pa.Array:
    return pc.coalesce(sizes, pc.list_value_length(values).cast(pa.int64()))


def _entries(lists: pa.Array) -> Array:
    entries = plain(lists.flatten())
    try:
        if is_text(entries.type):
            return Numerals(".", ".", grouped=False).parse(entries)
        return as_floats(entries)
    except BadCellError as bad:
        row = pc.list_parent_indices(lists)[bad.index].as_py() if len(entries) else 0
        raise BadCellError(row, bad.problem) from None


def _sparse_columns(indices: pa.Array, is_sparse: Array, counts: Array, length: int) -> Array:
    indices, rows = indices.filter(is_sparse), np.flatnonzero(is_sparse)
    wrong = rows[pc.list_value_length(indices).fill_null(0).to_numpy() != counts[rows]]
    if not len(wrong):
        columns = _entries(indices)
        wrong = np.repeat(rows, counts[rows])[~((columns >= 0) & (columns < length))]
    if len(wrong):
        raise BadCellError(int(wrong[0]), "the sparse vector's indices do not fit its values")
    return columns


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS) and not pa.types.is_map(kind)


def _is_spark(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and {field.name for field in kind} == _SPARK_FIELDS
