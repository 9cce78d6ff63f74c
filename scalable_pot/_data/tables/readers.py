"""Recognising a table, and choosing the reader of its files."""

import os
import re
import sys
from posixpath import basename

from scalable_pot._data.tables.delimited import DelimitedPart
from scalable_pot._data.tables.files import File, find_files
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Part
from scalable_pot._data.tables.typed import parquet_parts
from scalable_pot._errors import InputError
from scalable_pot._stores.locations import resolve

_ARRAY_NAME = re.compile(r"\.(np[yz]|zarr/*|zarr\.zip)$", re.IGNORECASE)
_ZARR_MARKS = "zarr.json", ".zarray", ".zgroup"


def is_table(source: object) -> bool:
    """Whether `source` is a frame, an Arrow table, or a location that holds no array."""
    if not isinstance(source, str | os.PathLike):
        return is_in_memory(source) or is_frame(source, "dask.dataframe")
    location = os.fspath(source)
    if _ARRAY_NAME.search(location):
        return False
    system, path = resolve(location)
    try:
        return not any(system.exists(f"{path}/{mark}") for mark in _ZARR_MARKS)
    except OSError as error:
        raise InputError(f"cannot read {location}: {error}") from error


def input_files(source: object) -> list[str]:
    """The absolute paths or URLs of the files that a table is read from; none for other inputs."""
    if not isinstance(source, str | os.PathLike) or not is_table(source):
        return []
    return [file.url for file in find_files(os.fspath(source))]


def is_in_memory(source: object) -> bool:
    """A pandas frame, or named columns that Arrow can take: its own tables, or Polars'."""
    kind = type(source)
    return hasattr(kind, "__arrow_c_stream__") and hasattr(kind, "columns")


def file_parts(files: list[File], columns: Columns) -> list[Part]:
    # Hive leaves empty parts with no extension, which are of neither kind.
    files = [file for file in files if "." in basename(file.url) or file.signature()]
    parquet = [file for file in files if _is_parquet(file)]
    if not parquet:
        return [DelimitedPart(file, columns) for file in files]
    if len(parquet) < len(files):
        text = next(file for file in files if file not in parquet)
        raise InputError(
            f"{parquet[0].url} is Parquet and {text.url} is not; "
            "choose one kind with a pattern such as '*.parquet'"
        )
    return [part for file in files for part in parquet_parts(file)]


def _is_parquet(file: File) -> bool:
    name = file.url.lower()
    if name.endswith((".csv", ".tsv", ".gz")):
        return False
    return name.endswith((".parquet", ".parq", ".pq")) or file.signature().startswith(b"PAR1")


def is_frame(source: object, library: str) -> bool:
    # Whoever holds a frame has imported its library, so we need not pay for that import.
    return isinstance(source, getattr(sys.modules.get(library), "DataFrame", ()))
