"""Writing labels as one CSV or Parquet file, or as a folder of Parquet parts."""

import gzip
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import PurePosixPath
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from dask.delayed import Delayed, delayed
from pyarrow import csv

from scalable_pot._data.tables.files import absolute_url, resolve
from scalable_pot._data.tables.table import Compute
from scalable_pot._errors import InputError, RunError
from scalable_pot._types import Array

ROWS_AT_ONCE = 4_000_000

_STAGE = "Exporting labels"
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".csv.gz": ",", ".tsv.gz": "\t"}
_PART_NAME = re.compile(r"labels-\d+\.parquet")
_SIGNATURE = {b"written_by": b"scalable-pot"}
_FORMULA = r"^(\s*[-=+@]|[\t\r])"
_SIGNED_NUMBER = r"^[-+]\d+(\.\d+)?$"


def check_destination(destination: str) -> None:
    """Refuse a destination that `export_labels` could not write."""
    _Destination.parse(destination).check()


def export_labels(
    labels: da.Array,
    scores: da.Array,
    ids: da.Array | None,
    id_name: str,
    destination: str,
    *,
    only_positives: bool,
    compute: Compute,
) -> None:
    """Write the columns `id_name`, label and score. Without ids, rows are numbered from 0."""
    target = _Destination.parse(destination)
    target.check()
    id_name = f"{id_name}_id" if id_name in ("label", "score") else id_name
    tables = _tables(labels, scores, ids, id_name, only_positives)
    at_once = max(1, ROWS_AT_ONCE // max(1, *labels.chunks[0]))

    def stream(tasks: Sequence[Delayed]) -> Iterator[Any]:
        for start in range(0, len(tasks), at_once):
            yield from compute(_STAGE, tasks[start : start + at_once])

    try:
        if not target.suffix:
            _write_folder(target, tables, compute)
        elif target.suffix == ".parquet":
            _write_parquet(target, stream(tables))
        else:
            _write_text(target, tables, id_name, stream)
    except OSError as error:
        raise RunError(f"cannot write {destination}: {error}") from error


@dataclass(frozen=True)
class _Destination:
    given: str
    system: Any
    path: str
    suffix: str  # Empty for a folder.

    @classmethod
    def parse(cls, given: str) -> "_Destination":
        system, path = resolve(given)
        name = PurePosixPath(path).name.lower()
        suffix = next((end for end in (*_DELIMITERS, ".parquet") if name.endswith(end)), "")
        if given.endswith("/"):
            suffix = ""
        elif not given or not (suffix or "." not in name or system.isdir(path)):
            raise InputError(
                f"cannot export to {given!r}; name a .csv, .tsv, .csv.gz or .parquet file, "
                "or a folder with a slash at the end"
            )
        return cls(given, system, path, suffix)

    @property
    def folder(self) -> str:
        return str(self.system._parent(self.path)) if self.suffix else self.path

    def check(self) -> None:
        try:
            if self.suffix and self.system.isdir(self.path):
                raise IsADirectoryError("it is a folder; end it with a slash to write parts in it")
            if not self.suffix:
                self.old_parts()
            with self.scratch() as probe:
                self.system.pipe_file(probe, b"")
        except OSError as error:
            raise InputError(f"cannot export to {self.given}: {error}") from error

    @contextmanager
    def scratch(self) -> Iterator[str]:
        """A hidden name beside the output, where nothing is left afterwards."""
        self.system.makedirs(self.folder, exist_ok=True)
        path = f"{self.folder}/.export-{uuid.uuid4().hex}"
        try:
            yield path
        finally:
            with suppress(OSError):
                self.system.invalidate_cache()
                self.system.rm(path, recursive=True)

    def old_parts(self) -> list[str]:
        """The parts of an earlier export. Another file with such a name is in the way."""
        if not self.system.isdir(self.path):
            return []
        names = self.system.ls(self.path, detail=False)
        parts = [name for name in names if _PART_NAME.fullmatch(PurePosixPath(name).name)]
        for part in parts:
            if not self._is_ours(part):
                raise FileExistsError(
                    f"{part} is not from an export; move it or choose a new folder"
                )
        return parts

    def _is_ours(self, part: str) -> bool:
        with self.system.open(part, "rb") as stream:
            try:
                return bool(pq.read_schema(stream).metadata == _SIGNATURE)
            except pa.ArrowInvalid:
                return False


def _tables(
    labels: da.Array, scores: da.Array, ids: da.Array | None, id_name: str, only_positives: bool
) -> list[Delayed]:
    starts = list(accumulate(labels.chunks[0], initial=0))[:-1]
    names = starts if ids is None else ids.rechunk(labels.chunks).to_delayed()
    values = scores.rechunk(labels.chunks).to_delayed()
    blocks = zip(names, labels.to_delayed(), values, strict=True)
    return [delayed(_table)(*block, id_name, only_positives) for block in blocks]


def _table(
    ids: Array | int, labels: Array, scores: Array, id_name: str, only_positives: bool
) -> pa.Table:
    """One block of the export. In place of ids comes the number of its first row."""
    names = ids if isinstance(ids, np.ndarray) else ids + np.arange(len(labels))
    if names.dtype.kind in "iu":
        column = pa.array(names, pa.int64())
    else:
        column = pa.array(names.astype(object), pa.string())
    table = pa.table({id_name: column, "label": labels.astype(np.int8), "score": scores})
    table = table.replace_schema_metadata(_SIGNATURE)
    return table.filter(labels == 1) if only_positives else table


def _write_text(
    target: _Destination,
    tables: list[Delayed],
    id_name: str,
    stream: Callable[[Sequence[Delayed]], Iterator[bytes]],
) -> None:
    header = pa.table({name: [name] for name in (id_name, "label", "score")})
    with target.scratch() as partial:
        with target.system.open(partial, "wb") as file:
            file.write(_encode(header, target.suffix))
            for data in stream([delayed(_encode)(table, target.suffix) for table in tables]):
                file.write(data)
        target.system.mv(partial, target.path)


def _encode(table: pa.Table, suffix: str) -> bytes:
    ids, delimiter, quoting = table.column(0), _DELIMITERS[suffix], "none"
    if pa.types.is_string(ids.type):
        table = table.set_column(0, table.column_names[0], _inert(ids))
        if pc.any(pc.match_substring_regex(ids, r'[",;\t\r\n]')).as_py():
            quoting = "needed"
    sink = pa.BufferOutputStream()
    options = csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=quoting)
    csv.write_csv(table, sink, options)
    data: bytes = sink.getvalue().to_pybytes()
    # Gzip members written one after another make a valid file, so the workers compress.
    return gzip.compress(data, compresslevel=6, mtime=0) if suffix.endswith(".gz") else data


def _inert(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    formula = pc.and_not(
        pc.match_substring_regex(ids, _FORMULA), pc.match_substring_regex(ids, _SIGNED_NUMBER)
    )
    return pc.if_else(formula, pc.binary_join_element_wise("'", ids, ""), ids)


def _write_parquet(target: _Destination, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with target.scratch() as partial:
        with target.system.open(partial, "wb") as file, pq.ParquetWriter(file, first.schema) as out:
            out.write_table(first)
            for table in filter(len, tables):
                out.write_table(table)
        target.system.mv(partial, target.path)


def _write_folder(target: _Destination, tables: list[Delayed], compute: Compute) -> None:
    system, digits = target.system, max(5, len(str(len(tables))))
    names = [f"labels-{number:0{digits}}.parquet" for number in range(len(tables))]
    with target.scratch() as partial:
        system.makedirs(partial)
        url = absolute_url(system, partial)
        pairs = zip(tables, names, strict=True)
        compute(_STAGE, [delayed(_write_part)(table, f"{url}/{name}") for table, name in pairs])
        system.invalidate_cache()
        if len(system.ls(partial)) < len(names):
            raise FileNotFoundError("the workers do not all see this folder; export to one file")
        for part in target.old_parts():
            system.rm_file(part)
        for name in names:
            system.mv(f"{partial}/{name}", f"{target.path}/{name}")


def _write_part(table: pa.Table, url: str) -> None:
    system, path = resolve(url)
    with system.open(path, "wb") as file:
        pq.write_table(table, file)
