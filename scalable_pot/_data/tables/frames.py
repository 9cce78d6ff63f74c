"""Tables that are already in memory: pandas frames and Arrow tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import pyarrow as pa

from scalable_pot._data.tables.part import (
    Batch,
    Column,
    Header,
    is_unnamed,
    locator,
)
from scalable_pot._data.tables.vectors import vector_length

SAMPLE_ROWS = 1024


@dataclass(frozen=True)
class ArrowPart:
    table: pa.Table

    def header(self) -> Header | None:
        if not self.table.num_rows:
            return None
        return Header("the table", arrow_columns(self.table.schema, self.table[:SAMPLE_ROWS]))

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        for start in range(0, self.table.num_rows, rows):
            piece = self.table.slice(start, rows)
            cells = {at: piece.column(at).combine_chunks() for at in positions}
            yield Batch(cells, locator("the table", start))


@dataclass(frozen=True)
class FramePart:
    frame: Any
    origin: str
    decimal: str | None = None

    def header(self) -> Header | None:
        if not len(self.frame):
            return None
        sample = self.frame.iloc[:SAMPLE_ROWS]
        columns = [
            Column(str(name), _length(sample, at, dtype), on_request=is_unnamed(str(name)))
            for at, (name, dtype) in enumerate(sample.dtypes.items())
        ]
        index = [Column(str(name or "index"), on_request=True) for name in sample.index.names]
        return Header(self.origin, columns + index)

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        for start in range(0, len(self.frame), rows):
            piece = self.frame.iloc[start : start + rows]
            cells = {at: _cells(piece, at, self.decimal) for at in positions}
            yield Batch(cells, locator(self.origin, start))


def arrow_columns(schema: pa.Schema, sample: pa.Table) -> list[Column]:
    """The columns of a schema. `sample` holds the first rows of those that may hold vectors."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    lengths = dict(zip(sample.column_names, map(_first_length, sample.columns), strict=True))
    return [
        Column(name, lengths.get(name), on_request=name in index or is_unnamed(name))
        for name in schema.names
    ]


def _first_length(cells: pa.ChunkedArray) -> int | None:
    return vector_length(cells.combine_chunks())


def _length(sample: Any, position: int, dtype: Any) -> int | None:
    return vector_length(_cells(sample, position)) if dtype.kind in "OU" else None


def _cells(frame: Any, position: int, decimal: str | None = None) -> pa.Array:
    """A column as Arrow. The levels of the index follow the last column."""
    level = position - frame.shape[1]
    values = frame.iloc[:, position] if level < 0 else frame.index.get_level_values(level)
    dense = values.array.to_dense() if hasattr(values.array, "to_dense") else values
    try:
        cells = pa.array(dense, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        cells = None
    if cells is None or "pandas." in str(cells.type):
        # Mixed objects, periods and intervals go the way of a text file.
        texts = [_spell(value, decimal or ".") for value in values]
        cells = pa.array(texts, mask=values.isna().__array__())
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _spell(value: object, decimal: str) -> str:
    """A number among text gets the mark that the text is read by, or 1.234 would be 1,234."""
    return str(value).replace(".", decimal) if isinstance(value, Number) else str(value)
