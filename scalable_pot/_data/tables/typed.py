"""Tables whose columns have types: Parquet files, Arrow tables and pandas frames."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, product
from numbers import Number
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_pot._data.tables.files import File, is_damage
from scalable_pot._data.tables.part import Batch, Column, Header, is_unnamed
from scalable_pot._data.tables.vectors import vector_length
from scalable_pot._errors import InputError

SAMPLE_ROWS = 1024
PART_BYTES = 128_000_000
_COUNTED_COLUMNS = 8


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


@dataclass(frozen=True)
class ParquetPart:
    """One of `shares` equal runs of a file's row groups."""

    file: File
    share: int
    shares: int

    def header(self) -> Header | None:
        with self._open() as reader:
            metadata, schema = reader.metadata, reader.schema_arrow
            if not self._count_rows(metadata):
                return None
            names = [field.name for field in schema if not pa.types.is_primitive(field.type)]
            sample = next(reader.iter_batches(SAMPLE_ROWS, columns=names, use_threads=False))
        columns = arrow_columns(schema, pa.Table.from_batches([sample]))
        return Header(self.file.url, columns + self.file.key_columns())

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        with self._open(whole=True) as reader:
            names = reader.schema_arrow.names
            stored = {at: names[at] for at in positions if at < len(names)}
            groups, start = self._row_groups(reader.metadata)
            if not groups:
                return
            stop = start + sum(reader.metadata.row_group(group).num_rows for group in groups)
            for piece in reader.iter_batches(rows, groups, [*stored.values()], use_threads=False):
                cells = {at: piece.column(name) for at, name in stored.items()}
                cells |= self.file.key_cells(positions, len(names), len(piece))
                yield Batch(cells, locator(self.file.url, start))
                start += len(piece)
        if start != stop:
            raise self._miscounted(stop, start)

    def _count_rows(self, metadata: pq.FileMetaData) -> int:
        """Arrow stops at a row group's count, so that must agree with the counts of its columns."""
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        flat = (at for at, column in enumerate(metadata.schema) if not column.max_repetition_level)
        for at, group in product(islice(flat, _COUNTED_COLUMNS), groups):
            if group.column(at).num_values != group.num_rows:
                raise self._miscounted(group.num_rows, group.column(at).num_values)
        return sum(group.num_rows for group in groups)

    def _miscounted(self, stated: int, found: int) -> InputError:
        return InputError(
            f"{self.file.url} is damaged: its metadata says {stated:,} rows where there are "
            f"{found:,}; write the file again"
        )

    def _row_groups(self, metadata: pq.FileMetaData) -> tuple[list[int], int]:
        """This part's row groups, and the number of rows before them."""
        first = metadata.num_row_groups * self.share // self.shares
        stop = metadata.num_row_groups * (self.share + 1) // self.shares
        return list(range(first, stop)), sum(metadata.row_group(g).num_rows for g in range(first))

    def _fits(self, metadata: pq.FileMetaData) -> bool:
        groups = map(metadata.row_group, self._row_groups(metadata)[0])
        return bool(sum(group.total_byte_size for group in groups) <= 2 * PART_BYTES)

    @contextmanager
    def _open(self, *, whole: bool = False) -> Iterator[pq.ParquetFile]:
        with self.file.open(in_order=False) as stream:
            try:
                metadata = pq.read_metadata(stream)
                # A buffer makes Arrow stream pages instead of loading whole row groups. On an
                # object store every page would be a request, so a part that fits comes at once.
                at_once = whole and self.file.is_remote and self._fits(metadata)
                yield pq.ParquetFile(
                    stream, metadata=metadata, buffer_size=1 << 16, pre_buffer=at_once
                )
            except (pa.ArrowException, OSError) as error:
                if not is_damage(error):
                    raise
                cause = " ".join(str(error).split())
                raise InputError(f"{self.file.url} cannot be read as Parquet: {cause}") from error


def parquet_parts(file: File) -> list[ParquetPart]:
    shares = 1 + file.size // PART_BYTES
    return [ParquetPart(file, share, shares) for share in range(shares)]


def locator(origin: str, start: int) -> Callable[[int], str]:
    return lambda row: f"{origin}, row {start + row + 1:,}"
