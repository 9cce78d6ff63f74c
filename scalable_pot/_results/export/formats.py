"""The pieces of an export as delimited text, one Parquet file or a folder of Parquet parts."""

import gzip
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from scalable_pot._errors import RunError
from scalable_pot._results.export.destination import DELIMITERS, Destination, part_name
from scalable_pot._results.export.pieces import Pieces
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.locations import outages_as_os_errors, resolve

_FORMULA = r"^(\s*[-=+@]|[\t\r])"
_SIGNED_NUMBER = r"^[-+]\d+(\.\d+)?$"


def write_table(pieces: Pieces, target: Destination) -> None:
    write = {"": _write_folder, ".parquet": _write_parquet}.get(target.suffix, _write_text)
    try:
        with outages_as_os_errors(), target.draft() as draft:
            write(pieces, target, draft)
    except OSError as error:
        raise RunError(f"cannot write {target.given}: {error}") from error


def _write_text(pieces: Pieces, target: Destination, draft: str) -> None:
    encode = partial(_encode, suffix=target.suffix)
    with target.system.open(draft, "wb") as file:
        file.write(encode(pa.table({name: [name] for name in pieces.source.names}), 0))
        for data in pieces.map(encode, gives_rows=True):
            file.write(data)
    target.publish_file(draft)


def _encode(table: pa.Table, _: int, suffix: str) -> bytes:
    delimiter, quoting = DELIMITERS[suffix], "none"
    for place, column in enumerate(table.columns):
        if pa.types.is_string(column.type):
            table = table.set_column(place, table.column_names[place], _inert(column))
            if pc.any(pc.match_substring_regex(column, r'[",;\t\r\n]')).as_py():
                quoting = "needed"
    sink = pa.BufferOutputStream()
    options = csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=quoting)
    csv.write_csv(table, sink, options)
    data: bytes = sink.getvalue().to_pybytes()
    # Gzip members written one after another make a valid file, so the workers compress.
    return gzip.compress(data, compresslevel=6, mtime=0) if suffix.endswith(".gz") else data


def _inert(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
    )
    return pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)


def _write_parquet(pieces: Pieces, target: Destination, draft: str) -> None:
    tables = pieces.map(lambda table, _: table, gives_rows=True)
    first = next(tables)
    with target.system.open(draft, "wb") as file, pq.ParquetWriter(file, first.schema) as out:
        out.write_table(first)
        for table in filter(len, tables):
            out.write_table(table)
    target.publish_file(draft)


def _write_folder(pieces: Pieces, target: Destination, draft: str) -> None:
    folder = Folder(target.system, draft)
    folder.create()
    write = partial(_write_part, folder=folder.url, count=len(pieces))
    target.publish_parts(folder, list(pieces.map(write, gives_rows=False)))


def _write_part(table: pa.Table, number: int, folder: str, count: int) -> str:
    name = part_name(number, count)
    system, path = resolve(f"{folder}/{name}")
    with system.open(path, "wb") as file:
        pq.write_table(table, file)
    return name
