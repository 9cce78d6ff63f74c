"""Where an export goes. It appears whole or not at all, and replaces only an earlier export.

An export that someone has filled in is theirs. A Parquet file says which columns it was written
with, and text with only our own numbers shows an edit by itself. Any other text gets a hidden file
beside it, with its checksum.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import google_crc32c
import pyarrow as pa
import pyarrow.parquet as pq

from scalable_pot._errors import InputError, RunError
from scalable_pot._results.export import formats
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.replacing import errors_of, is_taken, needs_overwrite, refuse_input

T = TypeVar("T")

_PART = re.compile(r"labels-\d+\.parquet")
_UNFINISHED = "labels-unfinished.parquet"
_WARNING = b"An export to this folder was cut short, so parts are missing. Export again.\n"
_NOTE = "By this checksum, scalable-pot tells its own export from one that has been filled in."
_EDITED = "is an export that has been filled in or edited, which --reviewed (reviewed=) can read"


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
        with self._errors():
            self._check_replacing(inputs, overwrite, keep_edited)
            folder, name = self._draft_place()
            folder.delete_drafts(name)
            with folder.draft_of(name) as probe:
                folder.system.pipe_file(probe.path, b"")

    def write(self, pieces: TablePieces, headings: Sequence[str]) -> None:
        """Nothing takes the destination's place until `pieces` has ended without an error."""
        with self._errors():
            if not self.suffix:
                self._write_parts(pieces)
            elif self.suffix == formats.PARQUET:
                self._write_parquet(pieces)
            else:
                self._write_text(pieces, headings)

    @property
    def _place(self) -> Folder:
        return self.folder / self.name

    @property
    def _receipt(self) -> str:
        return f".{self.name}.checksum"

    def _errors(self) -> AbstractContextManager[None]:
        return errors_of(f"export to {self.given}")

    def _check_replacing(
        self, inputs: Sequence[object], overwrite: bool, keep_edited: bool
    ) -> None:
        if self.suffix and self.folder.system.isdir(self._place.path):
            raise IsADirectoryError("it is a folder; end it with a slash to write parts in it")
        if not self.suffix and self._place.is_file():
            raise NotADirectoryError("it is a file; name a folder, or a .csv or .parquet file")
        folder, names = self.folder, [self.name]
        if not self.suffix:
            folder, names = self._place, [_part_name(0), *self._old_parts()]
        for name in names:
            refuse_input(folder, name, inputs)
            if (overwrite and not keep_edited) or not is_taken(folder, name):
                continue
            objection = self._objection(folder, name)
            if keep_edited and objection == _EDITED:
                raise InputError(
                    f"{(folder / name).url} {_EDITED}; choose another name. Only the command "
                    "`export`, with --overwrite, replaces it"
                )
            if objection and not overwrite:
                raise needs_overwrite(folder / name, objection)

    def _objection(self, folder: Folder, name: str) -> str | None:
        """Why the file that is there is not ours to replace."""
        receipt = folder.read(self._receipt)
        with folder.open(name) as file:
            if self.suffix in ("", formats.PARQUET):
                is_ours = formats.is_signed(file)
            elif receipt is not None:
                checksum = 0
                while data := file.read(2**22):
                    checksum = google_crc32c.extend(checksum, data)
                is_ours = checksum == receipt.get("crc32c")
            else:
                is_text = formats.is_delimited(self.suffix)
                is_ours = is_text and formats.is_plain_export(file, self.suffix)
            if is_ours:
                return None
            file.seek(0)
            was_ours = formats.has_our_headings(file, self.suffix or formats.PARQUET)
        return _EDITED if was_ours else "is no earlier export"

    def _write_text(self, pieces: TablePieces, headings: Sequence[str]) -> None:
        header = formats.encode_header(headings, self.suffix)
        checksum = google_crc32c.value(header)
        encode = partial(formats.encode_rows, suffix=self.suffix)
        with self.folder.writing(self.name) as file:
            file.write(header)
            for data in pieces(lambda table, _: encode(table), gives_rows=True):
                file.write(data)
                checksum = google_crc32c.extend(checksum, data)
        if not (formats.is_delimited(self.suffix) and formats.is_plain(headings)):
            self.folder.write(self._receipt, {"note": _NOTE, "crc32c": checksum})
        elif self.folder.has(self._receipt):
            self.folder.delete([self._receipt])

    def _write_parquet(self, pieces: TablePieces) -> None:
        tables = pieces(lambda table, _: table, gives_rows=True)
        first = next(tables)
        with (
            self.folder.writing(self.name) as file,
            pq.ParquetWriter(file, formats.signed(first.schema)) as writer,
        ):
            writer.write_table(first)
            for table in filter(len, tables):
                writer.write_table(table)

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
        pq.write_table(table.cast(formats.signed(table.schema)), file)
    return _part_name(number)
