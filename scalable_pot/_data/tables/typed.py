"""Tables whose columns have types: Parquet, Arrow and JSON Lines files, and frames in memory."""

import base64
import json
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice, product
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from scalable_pot._data.tables.files import File
from scalable_pot._data.tables.part import Batch, Column, Header, is_unnamed
from scalable_pot._data.tables.text import TextPart
from scalable_pot._data.tables.vectors import vector_length
from scalable_pot._errors import InputError
from scalable_pot._stores.locations import is_url

PART_BYTES = 128_000_000

_SAMPLE_ROWS = 1024
_COUNTED_COLUMNS = 8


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
            sample = next(reader.iter_batches(_SAMPLE_ROWS, columns=names, use_threads=False))
        notes = {**(schema.metadata or {}), **(metadata.metadata or {})}
        return Header(self.file.url, _arrow_columns(schema.with_metadata(notes), sample))

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        with self._open(whole=True) as reader:
            names = reader.schema_arrow.names
            stored = {at: names[at] for at in positions}
            groups, start = self._row_groups(reader.metadata)
            if not groups:
                return
            stop = start + sum(reader.metadata.row_group(group).num_rows for group in groups)
            for piece in reader.iter_batches(rows, groups, [*stored.values()], use_threads=False):
                cells = {at: _arrow_cells(piece, name) for at, name in stored.items()}
                yield Batch(cells, _locator(self.file.url, start))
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
        with self.file.open("Parquet", in_order=False) as stream:
            metadata = pq.read_metadata(stream)
            # A buffer makes Arrow stream pages instead of loading whole row groups. On an
            # object store every page would be a request, so a part that fits comes at once.
            yield pq.ParquetFile(
                stream,
                metadata=metadata,
                buffer_size=1 << 16,
                pre_buffer=whole and is_url(self.file.url) and self._fits(metadata),
                coerce_int96_timestamp_unit="us",  # Nanoseconds wrap around in the year 2262.
                page_checksum_verification=True,
            )


def parquet_parts(file: File) -> list[ParquetPart]:
    shares = 1 + file.size // PART_BYTES
    return [ParquetPart(file, share, shares) for share in range(shares)]


@dataclass(frozen=True)
class ArrowPart:
    """An Arrow table in memory, or a file or stream as Feather and Hugging Face write them."""

    origin: str
    content: pa.Table | File

    def header(self) -> Header | None:
        with closing(self._tables(_SAMPLE_ROWS)) as tables:
            if (sample := next(filter(len, tables), None)) is None:
                return None
        return Header(self.origin, _arrow_columns(sample.schema, sample[:_SAMPLE_ROWS]))

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        done = 0
        for table in self._tables(rows):
            for start in range(0, len(table), rows):
                piece = table.slice(start, rows)
                cells = {at: _arrow_cells(piece, at) for at in positions}
                yield Batch(cells, _locator(self.origin, done + start))
            done += len(table)

    def _tables(self, rows: int) -> Generator[pa.Table]:
        """A file's batches, which are often short, are joined until they have `rows` rows."""
        if not isinstance(self.content, File):
            yield self.content
            return
        is_stream = not self.content.signature().startswith(b"ARROW1")
        with self.content.open("Arrow") as stream:
            stored = reader = pa.ipc.open_stream(stream) if is_stream else pa.ipc.open_file(stream)
            if not is_stream:
                stored = map(reader.get_batch, range(reader.num_record_batches))
            held, length, size = [], 0, 0
            for batch in stored:
                batch.validate(full=True)  # Arrow trusts the offsets in a file.
                held.append(batch)
                length, size = length + len(batch), size + batch.nbytes
                if length >= rows or size > PART_BYTES:
                    yield pa.Table.from_batches(held)
                    held, length, size = [], 0, 0
            yield pa.Table.from_batches(held, reader.schema)


class JsonPart(TextPart):
    """One object on each line. Its keys are the columns, and a key that it lacks is a gap."""

    def header(self) -> Header | None:
        if (sample := self._sample) is None:
            return None
        columns = _arrow_columns(sample.schema, sample)
        return Header(self.file.url, columns, assumed_encoding=self._assumed_encoding())

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        if (sample := self._sample) is None:
            return
        lines, keys = 0, {at: sample.schema[at].name for at in positions}
        for text in self._text():
            table = self._parse(text, lines, sample.schema, keys.values())
            for start in range(0, len(table), rows):
                piece = table.slice(start, rows)
                cells = {at: piece[key].combine_chunks() for at, key in keys.items()}
                yield Batch(cells, partial(self._locate, text, lines, start))
            lines += text.count("\n")

    @cached_property
    def _sample(self) -> pa.Table | None:
        """The first rows, with all keys of the first block."""
        with closing(self._text()) as blocks:
            records = self._records(next(blocks, ""), 0)
        table = self._table(records, dict.fromkeys(chain.from_iterable(records)))
        return table.take(np.arange(min(len(table), _SAMPLE_ROWS))) if len(table) else None

    def _parse(self, text: str, lines: int, schema: pa.Schema, keys: Iterable[str]) -> pa.Table:
        """Arrow is quick, but takes no NaN and no change of type, and names no line."""
        with suppress(pa.ArrowException):
            return pa.json.read_json(
                pa.BufferReader(data := text.encode()),
                pa.json.ReadOptions(block_size=len(data) + 1, use_threads=False),
                pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
            )
        records = self._records(text, lines)
        if not self.options.columns and (new := set(chain(*records)) - set(schema.names)):
            raise InputError(
                f"{self.file.url} has the key {min(new)!r} only after line {lines:,}; give it in "
                "the first line too, or choose the features with Columns(columns=...)"
            )
        return self._table(records, keys)

    def _records(self, text: str, lines: int) -> list[dict[str, Any]]:
        records = []
        for number, line in _filled_lines(text, lines):
            try:
                records.append(json.loads(line))
                problem = None if isinstance(records[-1], dict) else "it is no object"
            except (ValueError, RecursionError) as error:
                problem = getattr(error, "msg", str(error)).lower()
            if problem:
                raise InputError(
                    f"{self.file.url}, line {number:,} is not JSON Lines ({problem}); write one "
                    "whole JSON object on each line, with no array around them"
                )
        return records

    def _table(self, records: list[dict[str, Any]], keys: Iterable[str]) -> pa.Table:
        columns = {key: [record.get(key) for record in records] for key in keys}
        return pa.table({key: _as_arrow(columns[key], self.options.decimal) for key in columns})

    def _locate(self, text: str, lines: int, start: int, row: int) -> str:
        number, _ = next(islice(_filled_lines(text, lines), start + row, None))
        return f"{self.file.url}, line {number:,}"


@dataclass(frozen=True)
class FramePart:
    frame: Any
    origin: str
    decimal: str | None = None

    def header(self) -> Header | None:
        if not len(self.frame):
            return None
        sample = self.frame.iloc[:_SAMPLE_ROWS]
        columns = [
            _frame_column(sample, at, str(name), dtype)
            for at, (name, dtype) in enumerate(sample.dtypes.items())
        ]
        index = [Column(str(name or "index"), on_request=True) for name in sample.index.names]
        return Header(self.origin, columns + index)

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        for start in range(0, len(self.frame), rows):
            piece = self.frame.iloc[start : start + rows]
            cells = {at: _frame_cells(piece, at, self.decimal) for at in positions}
            yield Batch(cells, _locator(self.origin, start))


def _arrow_columns(schema: pa.Schema, sample: pa.Table | pa.RecordBatch) -> list[Column]:
    """The columns of a schema. `sample` holds the first rows of those that may hold vectors."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    categorical = _categoricals(schema)
    lengths = {
        name: vector_length(_arrow_cells(sample, at))
        for at, name in enumerate(sample.column_names)
        if name not in categorical
    }
    return [
        Column(name, lengths.get(name), name in index or is_unnamed(name), name in categorical)
        for name in schema.names
    ]


def _as_arrow(values: Any, decimal: str | None) -> pa.Array:
    """A series or a list. Mixed objects, periods and intervals go the way of a text file."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        cells = pa.array(values, from_pandas=True)
        if "pandas." not in str(cells.type):
            return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    gaps = values.isna() if hasattr(values, "isna") else (value is None for value in values)
    texts = (None if gap else _spell(one, decimal) for one, gap in zip(values, gaps, strict=True))
    return pa.array(texts, pa.string())


def _categoricals(schema: pa.Schema) -> set[str]:
    """Parquet gives only text back as a dictionary, so the writer's own notes count too."""
    notes, fields = schema.metadata or {}, list(schema)
    if b"ARROW:schema" in notes:
        fields += pa.ipc.read_schema(pa.py_buffer(base64.b64decode(notes[b"ARROW:schema"])))
    names = {field.name for field in fields if pa.types.is_dictionary(field.type)}
    described = (schema.pandas_metadata or {}).get("columns", [])
    names |= {one["name"] for one in described if one.get("pandas_type") == "categorical"}
    features = json.loads(notes.get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    return names | {
        name
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _arrow_cells(table: pa.Table | pa.RecordBatch, position: int | str) -> pa.Array:
    cells, field = table.column(position), table.schema.field(position)
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    if not getattr(field.type, "extension_name", extension).startswith("pandas."):
        return cells
    import pandas as pd  # It is slow to import.

    # Arrow knows periods and intervals only once pandas has handed it some.
    pa.array(pd.period_range("2000", periods=1, freq="D"))
    kind = pa.ipc.read_schema(pa.schema([field]).serialize()).field(0).type
    return _as_arrow(pd.Series(kind.to_pandas_dtype().__from_arrow__(cells)), None)


def _frame_column(sample: Any, position: int, name: str, dtype: Any) -> Column:
    is_categorical = dtype.name == "category" or dtype.name.startswith("dictionary<")
    may_hold_vectors = dtype.kind in "OUV" and not is_categorical
    length = vector_length(_frame_cells(sample, position)) if may_hold_vectors else None
    return Column(name, length, is_unnamed(name), is_categorical)


def _frame_cells(frame: Any, position: int, decimal: str | None = None) -> pa.Array:
    """The levels of the index follow the last column."""
    level = position - frame.shape[1]
    values = frame.iloc[:, position] if level < 0 else frame.index.get_level_values(level)
    is_sparse = hasattr(values.array, "to_dense")
    return _as_arrow(values.array.to_dense() if is_sparse else values, decimal)


def _spell(value: Any, decimal: str | None) -> str:
    """A number among text gets the mark that the text is read by, or 1.234 would be 1,234."""
    if isinstance(value, np.ndarray):
        return str(value.ravel().tolist())
    text = str(value).encode(errors="replace").decode()  # Arrow takes no half of an emoji.
    return text.replace(".", decimal or ".") if isinstance(value, Number) else text


def _filled_lines(text: str, lines_before: int) -> Iterator[tuple[int, str]]:
    numbered = enumerate(text.split("\n"), lines_before + 1)
    return ((number, line) for number, line in numbered if line.strip())


def _locator(origin: str, start: int) -> Callable[[int], str]:
    return lambda row: f"{origin}, row {start + row + 1:,}"
