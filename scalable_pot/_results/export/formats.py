"""A table as the bytes of delimited text or JSON Lines."""

import base64
import gzip
import json
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

PARQUET = ".parquet"
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_TEXT = *_DELIMITERS, ".jsonl", ".ndjson"
SUFFIXES = *_TEXT, *(f"{suffix}.gz" for suffix in _TEXT), PARQUET

_FORMULA = r"^(\s*[-=+@]|[\t\r])"
_SIGNED_NUMBER = r"^[-+]\d*[.,]?\d+([eE][-+]?\d+)?$"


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
    is_bytes = "binary" in str(kind) and not pa.types.is_nested(kind)
    if is_bytes or pa.types.is_duration(kind) or pa.types.is_interval(kind):
        return _each_as_text(column, _as_json_text)
    if pa.types.is_temporal(kind):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+(\D|$)", r"\1")
    return column.cast(pa.string()) if pa.types.is_decimal(kind) else column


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


def _each_as_text(column: pa.ChunkedArray, convert: Callable[[Any], str]) -> pa.ChunkedArray:
    cells = [None if value is None else convert(value) for value in column.to_pylist()]
    return pa.chunked_array([cells], pa.string())
