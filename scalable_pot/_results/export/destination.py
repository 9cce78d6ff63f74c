"""Where an export goes. It appears whole or not at all, and replaces only an earlier export.

An export that someone has filled in is theirs, so each export says how it was written. A Parquet
file has its shape in its footer. Text has no room for that, so its checksum is attached to it.
"""

import gzip
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from math import inf
from typing import IO, Any, Protocol, TypeVar

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalable_pot._data.tables import Origin
from scalable_pot._data.tables.files import File, checksums
from scalable_pot._errors import InputError, RunError
from scalable_pot._execute.runner import Runner
from scalable_pot._results.columns import BY_NAME
from scalable_pot._results.export import formats
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.replacing import errors_of, is_taken, needs_overwrite, refuse_input

T = TypeVar("T")

_PART = re.compile(r"labels-\d+\.parquet")
_UNFINISHED = "labels-unfinished.parquet"
_WARNING = b"An export to this folder was cut short, so parts are missing. Export again.\n"
_EDITED = "is an export that has been filled in or edited, which --reviewed can read"
_WRITER = b"written_by"
_UNREADABLE = pa.ArrowInvalid, gzip.BadGzipFile, zlib.error, EOFError


class TablePieces(Protocol):
    """The table to be written, as at least one piece."""

    def __call__(self, step: Callable[[pa.Table, int], T], *, gives_rows: bool) -> Iterator[T]:
        """`step(piece, number)` for each. Where it gives back the rows, few are fetched at once."""


@dataclass(frozen=True)
class Destination:
    given: str
    folder: Folder  # that holds it
    name: str
    suffix: str  # empty for a folder of Parquet parts

    @staticmethod
    def parse(location: object) -> "Destination":
        given = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
        if given:
            folder, name = Folder.holding(given)
            suffix = next((end for end in formats.SUFFIXES if name.lower().endswith(end)), "")
            if given.endswith("/"):
                return Destination(given, folder, name, "")
            if suffix or "." not in name or folder.system.isdir((folder / name).path):
                return Destination(given, folder, name, suffix)
        raise InputError(
            f"cannot export to {location!r}; name a .csv, .tsv, .csv.gz, .jsonl or .parquet file, "
            "or a folder with a slash at the end"
        )

    def check(self, inputs: Sequence[object], overwrite: bool, keep_edited: bool) -> None:
        """Refuse a place that cannot be written, or must not be."""
        with errors_of(f"export to {self.given}"):
            folder, names = self._files()
            for name in names:
                refuse_input(folder, name, inputs)
                if (keep_edited or not overwrite) and is_taken(folder, name):
                    self._check_replacing(folder, name, overwrite, keep_edited)
            folder, name = self._draft_place()
            folder.delete_drafts(name)
            with folder.draft_of(name) as probe:
                folder.system.pipe_file(probe.path, b"")

    def refuse_moved_input(self, origin: Origin, runner: Runner) -> None:
        """A table that has been moved or renamed since the run is known by its contents."""
        if self.folder.has(self.name):
            file = File(self._place.url, self.folder.system.size(self._place.path))
            is_alike = any(file.size == other.size for other in origin.files)
            if is_alike and checksums([file], runner)[0] in origin.checksums:
                raise InputError(f"{file.url} holds the run's input; choose another place")

    def write(self, pieces: TablePieces, headings: Sequence[str]) -> None:
        """Nothing takes the destination's place until `pieces` has ended without an error."""
        with errors_of(f"export to {self.given}"):
            if not self.suffix:
                self._write_parts(pieces)
            elif self.suffix == formats.PARQUET:
                with self.folder.writing(self.name) as file:
                    _write_parquet(pieces(lambda table, _: table, gives_rows=True), file)
            else:
                self._write_text(pieces, headings)

    @property
    def _place(self) -> Folder:
        return self.folder / self.name

    def _files(self) -> tuple[Folder, list[str]]:
        """Those that the export would replace, and their folder."""
        if self.suffix and self.folder.system.isdir(self._place.path):
            raise IsADirectoryError("it is a folder; end it with a slash to write parts in it")
        if self.suffix:
            return self.folder, [self.name]
        if self._place.is_file():
            raise NotADirectoryError("it is a file; name a folder, or a .csv or .parquet file")
        return self._place, [_part_name(0), *self._old_parts()]

    def _check_replacing(
        self, folder: Folder, name: str, overwrite: bool, keep_edited: bool
    ) -> None:
        suffix = self.suffix or formats.PARQUET
        with folder.open(name) as file:
            was_export = _has_our_headings(file, suffix)
            file.seek(0)
            if suffix == formats.PARQUET:
                is_untouched = was_export and _has_its_shape(pq.read_metadata(file))
            elif (written := folder.attached(name)) is not None:
                is_untouched = written == _checksum(file)
            else:
                is_untouched = was_export and _holds_only_a_ranking(file, suffix)
        if is_untouched:
            return
        if was_export and keep_edited:
            raise InputError(
                f"{(folder / name).url} {_EDITED}; choose another name, or delete it. Only the "
                "command `export`, with --overwrite, replaces it"
            )
        if not overwrite:
            raise needs_overwrite(folder / name, _EDITED if was_export else "is no earlier export")

    def _write_text(self, pieces: TablePieces, headings: Sequence[str]) -> None:
        suffix, checksum = self.suffix, 0
        rows = pieces(lambda table, _: formats.encode_rows(table, suffix), gives_rows=True)
        with self.folder.writing(self.name) as file:
            for data in chain([formats.encode_header(headings, suffix)], rows):
                file.write(data)
                checksum = google_crc32c.extend(checksum, data)
        self.folder.attach(self.name, checksum)

    def _write_parts(self, pieces: TablePieces) -> None:
        folder, name = self._draft_place()
        with folder.draft_of(name) as draft:
            draft.create()
            names = list(pieces(partial(_write_part, folder=draft.url), gives_rows=False))
            if not set(names) <= set(draft.names()):
                raise RunError(f"the workers do not all see {self.given}; export to one file")
            if folder == self.folder:
                os.rename(draft.path, self._place.path)
                return
            # Parts move one by one. Meanwhile, a file that is no Parquet makes any reader stop.
            old = self._old_parts()
            folder.system.pipe_file((folder / _UNFINISHED).path, _WARNING)
            folder.delete(old)
            draft.transfer(names, folder)
            folder.delete([_UNFINISHED])

    def _draft_place(self) -> tuple[Folder, str]:
        """Inside a folder, unless it is a new local one, which can then appear at once."""
        is_new = self.folder.is_local and not os.path.lexists(self._place.path)
        return (self.folder, self.name) if self.suffix or is_new else (self._place, "labels")

    def _old_parts(self) -> list[str]:
        return [*filter(_PART.fullmatch, self._place.names())]


def _part_name(number: int) -> str:
    return f"labels-{number:05}.parquet"


def _write_part(table: pa.Table, number: int, folder: str) -> str:
    part = Folder.at(folder) / _part_name(number)
    with part.system.open(part.path, "wb") as file:
        _write_parquet(iter([table]), file)
    return _part_name(number)


def _write_parquet(tables: Iterator[pa.Table], file: IO[bytes]) -> None:
    first, rows = next(tables), 0
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], filter(len, tables)):
            writer.write_table(table)
            rows += len(table)
        writer.add_key_value_metadata({_WRITER: _signature(rows, first.column_names)})


def _signature(rows: int, headings: Iterable[str]) -> bytes:
    return json.dumps(["scalable-pot", rows, *headings]).encode()


def _has_its_shape(footer: Any) -> bool:
    """Most programs drop our signature when they save the file, but Arrow can pass it on."""
    signature = (footer.metadata or {}).get(_WRITER)
    headings = footer.schema.to_arrow_schema().names
    if signature == b"scalable-pot":  # version 0.2, which wrote no columns but its own
        return set(headings[1:]) <= set(BY_NAME)
    return bool(signature == _signature(footer.num_rows, headings))


def _checksum(file: IO[bytes]) -> int:
    return reduce(google_crc32c.extend, iter(partial(file.read, 2**22), b""), 0)


def _holds_only_a_ranking(file: IO[bytes], suffix: str) -> bool:
    """For text without a checksum, such as a copy or an export of version 0.2.

    Nobody has filled it in if it has no columns but ours, and its labels still follow its scores.
    """
    import pandas as pd  # it is slow to import

    compression, lowest_one, highest_zero = "gzip" if suffix.endswith(".gz") else None, inf, -inf
    types = {"label": np.int8, "score": np.float64}
    options = {"sep": "\t" if ".tsv" in suffix else ",", "dtype": types, "chunksize": 2**20}
    try:
        for part in pd.read_csv(file, compression=compression, **options):
            # pandas makes an index of cells that have no heading.
            is_ours = isinstance(part.index, pd.RangeIndex) and set(part.columns[1:]) <= set(
                BY_NAME
            )
            if not (is_ours and part["label"].isin([0, 1]).all()):
                return False
            lowest_one = part["score"][part["label"] == 1].to_numpy().min(initial=lowest_one)
            highest_zero = part["score"][part["label"] == 0].to_numpy().max(initial=highest_zero)
    except (ValueError, KeyError, OverflowError, *_UNREADABLE):
        return False
    return bool(lowest_one >= highest_zero)


def _has_our_headings(file: IO[bytes], suffix: str) -> bool:
    """Whether this was an export once, whichever program has saved it since."""
    try:
        if suffix == formats.PARQUET:
            return {"label", "score"} <= set(pq.read_schema(file).names)
        line = (gzip.GzipFile(fileobj=file) if suffix.endswith(".gz") else file).readline(2**16)
    except _UNREADABLE:
        return False
    words = re.findall(rb"\w+", line.replace(b"\0", b""))  # a spreadsheet may save UTF-16
    return {b"label", b"score"} <= set(words)
