"""Recognising a table, and choosing the reader of its files."""

import os
import re
import sys

from scalable_pot._data.tables.delimited import DelimitedPart
from scalable_pot._data.tables.files import PACKED, File
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Part
from scalable_pot._data.tables.typed import ArrowFilePart, JsonPart, parquet_parts
from scalable_pot._errors import InputError
from scalable_pot._stores.locations import file_name, is_web, resolve

_ARRAY_NAME = re.compile(r"\.(np[yz]|zarr/*|zarr\.zip)$", re.IGNORECASE)
_ZARR_MARKS = "zarr.json", ".zarray", ".zgroup"
_FORMATS = {  # by a file's name or, where that says nothing, by its first bytes
    "Parquet": (r"\.(parquet|parq|pq)$", (b"PAR1",)),
    "Arrow": (r"\.(arrows?|feather|ipc)$", (b"ARROW1", b"\xff\xff\xff\xff")),
    "JSON Lines": (rf"\.(jsonl?|ndjson){PACKED}", (b'{"',)),
    "CSV": (r"\.(csv|tsv|gz)$", ()),
}


def is_table(source: object) -> bool:
    """Whether `source` is a frame, an Arrow table, or a location that holds no array."""
    if not isinstance(source, str | os.PathLike):
        return is_in_memory(source) or is_frame(source, "dask.dataframe")
    location = os.fspath(source)
    if _ARRAY_NAME.search(name := file_name(location)):
        return False
    if _format_by_name(name.lower()) or (is_web(location) and "?" in location):
        return True
    system, path = resolve(location)
    try:
        return not any(system.exists(f"{path}/{mark}") for mark in _ZARR_MARKS)
    except OSError as error:
        raise InputError(f"cannot read {location}: {error}") from error


def is_in_memory(source: object) -> bool:
    """A pandas frame, or named columns that Arrow can take: its own tables, or Polars'."""
    kind = type(source)
    return hasattr(kind, "__arrow_c_stream__") and hasattr(kind, "columns")


def is_frame(source: object, library: str) -> bool:
    # Whoever holds a frame has imported its library, so we need not pay for that import.
    return isinstance(source, getattr(sys.modules.get(library), "DataFrame", ()))


def file_parts(files: list[File], options: Columns) -> list[Part]:
    """The parts of a table whose files are all of one format."""
    formats = {file: kind for file in files if (kind := _format_of(file))} or {files[0]: "CSV"}
    first, kind = next(iter(formats.items()))
    if other := next((file for file in formats if formats[file] != kind), None):
        raise InputError(
            f"{first.url} is {kind} and {other.url} is {formats[other]}; "
            "choose one kind with a pattern such as '*.parquet'"
        )
    if kind == "Parquet":
        return [part for file in formats for part in parquet_parts(file)]
    if kind == "Arrow":
        return [ArrowFilePart(file) for file in formats]
    reader = JsonPart if kind == "JSON Lines" else DelimitedPart
    return [reader(file, options) for file in formats]


def _format_by_name(name: str) -> str | None:
    return next((kind for kind, (ending, _) in _FORMATS.items() if re.search(ending, name)), None)


def _format_of(file: File) -> str | None:
    """None for the empty parts with no extension that Hive leaves."""
    if kind := _format_by_name(file.name):
        return kind
    if not (start := file.signature()):
        return None
    return next((kind for kind, (_, magic) in _FORMATS.items() if start.startswith(magic)), "CSV")
