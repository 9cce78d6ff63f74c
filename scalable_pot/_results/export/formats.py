"""A table as delimited text or JSON Lines, and how an earlier export is told from other files."""

import base64
import gzip
import json
import math
import re
import zlib
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from scalable_pot._results.columns import BY_NAME

PARQUET = ".parquet"
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_TEXT = *_DELIMITERS, ".jsonl", ".ndjson"
SUFFIXES = *_TEXT, *(f"{suffix}.gz" for suffix in _TEXT), PARQUET

_FORMULA = r"^(\s*[-=+@]|[\t\r])"
_SIGNED_NUMBER = r"^[-+]\d*[.,]?\d+([eE][-+]?\d+)?$"
_WRITER, _COLUMNS = b"written_by", b"columns"
_LONGEST_HEADER = 2**12
_UNREADABLE = pa.ArrowInvalid, gzip.BadGzipFile, zlib.error, EOFError, UnicodeError


def is_delimited(suffix: str) -> bool:
    return suffix.removesuffix(".gz") in _DELIMITERS


def encode_header(headings: Sequence[str], suffix: str) -> bytes:
    if not is_delimited(suffix):
        return _compressed(b"", suffix)
    return encode_rows(pa.table([[name] for name in headings], list(headings)), suffix)


def encode_rows(table: pa.Table, suffix: str) -> bytes:
    columns = [as_plain_values(column) for column in table.columns]
    if is_delimited(suffix):
        data = _delimited(columns, _DELIMITERS[suffix.removesuffix(".gz")])
    else:
        data = _json_lines(columns, table.column_names)
    return _compressed(data, suffix)


def as_plain_values(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Times, decimals and bytes as text, and a number that is none as a gap."""
    if isinstance(kind := column.type, pa.BaseExtensionType):
        return as_plain_values(column.cast(kind.storage_type))
    if pa.types.is_floating(kind):
        column = column.cast(pa.float32()) if pa.types.is_float16(kind) else column
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_duration(kind) or pa.types.is_interval(kind) or "binary" in _family(kind):
        return _each_as_text(column, _as_json_text)
    if pa.types.is_temporal(kind):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+(\D|$)", r"\1")
    return column.cast(pa.string()) if pa.types.is_decimal(kind) else column


def signed(schema: pa.Schema) -> pa.Schema:
    """With the marks by which a Parquet file is known as an export."""
    return schema.with_metadata({_WRITER: b"scalable-pot", _COLUMNS: json.dumps(schema.names)})


def is_signed(file: IO[bytes]) -> bool:
    """Whether this is a Parquet export with the columns that it was written with."""
    try:
        schema = pq.read_schema(file)
    except pa.ArrowInvalid:
        return False
    marks = schema.metadata or {}
    if _COLUMNS not in marks:  # earlier releases wrote no columns but their own
        return _WRITER in marks and set(schema.names[1:]) <= set(BY_NAME)
    return _WRITER in marks and marks[_COLUMNS] == json.dumps(schema.names).encode()


def has_our_headings(file: IO[bytes], suffix: str) -> bool:
    """Whether this was an export once, whichever program has saved it since."""
    try:
        if suffix == PARQUET:
            return {"label", "score"} <= set(pq.read_schema(file).names)
        line = _unpacked(file, suffix).readline(2**16)
    except _UNREADABLE:
        return False
    words = re.findall(rb"\w+", line.replace(b"\0", b""))  # a spreadsheet may save UTF-16
    return {b"label", b"score"} <= set(words)


def is_plain(headings: Sequence[str]) -> bool:
    """Whether all columns after the id are numbers of ours, in which no remark can hide."""
    numbers = {name for name, column in BY_NAME.items() if column.named is None}
    return list(headings[1:3]) == ["label", "score"] and numbers.issuperset(headings[1:])


def is_plain_export(file: IO[bytes], suffix: str) -> bool:
    """Whether this is delimited text as we write it, with plain columns that agree."""
    delimiter = _DELIMITERS[suffix.removesuffix(".gz")]
    options = csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    types = csv.ConvertOptions(
        column_types={name: pa.from_numpy_dtype(own.dtype) for name, own in BY_NAME.items()},
        null_values=[],
    )
    stream = _unpacked(file, suffix)
    try:
        header = stream.readline(_LONGEST_HEADER).decode()
        if header.startswith("\ufeff") or header.endswith("\r\n"):  # as a spreadsheet saves it
            return False
        headings = csv.read_csv(pa.py_buffer(header.encode()), parse_options=options).column_names
        if not is_plain(headings):
            return False
        stream.seek(0)
        types.include_columns = headings[1:]
        lowest_one, highest_zero = math.inf, -math.inf
        for batch in csv.open_csv(stream, parse_options=options, convert_options=types):
            labels, scores = batch["label"].to_numpy(), batch["score"].to_numpy()
            lowest_one = scores.min(where=labels == 1, initial=lowest_one)
            highest_zero = scores.max(where=labels == 0, initial=highest_zero)
            if not np.isin(labels, (0, 1)).all():
                return False
    except _UNREADABLE:
        return False
    return highest_zero <= lowest_one


def _unpacked(file: IO[bytes], suffix: str) -> Any:
    return gzip.GzipFile(fileobj=file) if suffix.endswith(".gz") else file


def _compressed(data: bytes, suffix: str) -> bytes:
    # Gzip members written one after another make a valid file, so the workers compress.
    return gzip.compress(data, compresslevel=6, mtime=0) if suffix.endswith(".gz") else data


def _delimited(columns: list[pa.ChunkedArray], delimiter: str) -> bytes:
    quoting = "none"
    for place, column in enumerate(columns):
        if pa.types.is_nested(column.type):
            column = _each_as_text(column, _as_json)
        if pa.types.is_string(column.type):
            columns[place] = _inert(column)
            if pc.any(pc.match_substring_regex(column, r'[",;\t\r\n]')).as_py():
                quoting = "needed"
    sink = pa.BufferOutputStream()
    options = csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=quoting)
    csv.write_csv(pa.table(columns, [""] * len(columns)), sink, options)
    return bytes(sink.getvalue())


def _inert(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
    )
    return pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)


def _json_lines(columns: list[pa.ChunkedArray], headings: Sequence[str]) -> bytes:
    for place, column in enumerate(columns):
        if pa.types.is_float32(column.type):  # so that 0.1 does not become 0.10000000149011612
            columns[place] = column.cast(pa.string()).cast(pa.float64())
    rows = pa.table(columns, list(headings)).to_pylist()
    return "".join(f"{_as_json(row)}\n" for row in rows).encode()


def _as_json(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_as_json_text)
    except ValueError:  # JSON has no infinity, so that becomes a gap
        lenient = json.dumps(value, default=_as_json_text)
        return _as_json(json.loads(lenient, parse_constant=lambda _: None))


def _as_json_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _each_as_text(column: pa.ChunkedArray, convert: Any) -> pa.ChunkedArray:
    cells = [None if value is None else convert(value) for value in column.to_pylist()]
    return pa.chunked_array([cells], pa.string())


def _family(kind: pa.DataType) -> str:
    """A type's name without its parameters, such as `fixed_size_binary`."""
    return str(kind).partition("<")[0].partition("[")[0]
