"""Where an export goes. It appears whole or not at all, and never in the place of an input."""

import csv
import gzip
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_pot._errors import InputError
from scalable_pot._results.export.pieces import COLUMNS, EXTRA_COLUMNS, SIGNATURE
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.locations import absolute_url, resolve
from scalable_pot._stores.overlap import Sources

DELIMITERS = {".csv": ",", ".tsv": "\t", ".csv.gz": ",", ".tsv.gz": "\t"}

_PART = re.compile(r"labels-\d+\.parquet")
_UNFINISHED = "labels-unfinished.parquet"
_WARNING = b"An export to this folder was cut short, so parts are missing. Export again.\n"
_LONGEST_HEADER = 2**12


def part_name(number: int, count: int) -> str:
    return f"labels-{number:0{max(5, len(str(count)))}}.parquet"


@dataclass(frozen=True)
class Destination:
    given: str
    system: Any
    path: str
    suffix: str  # Empty for a folder.

    @classmethod
    def parse(cls, given: str) -> "Destination":
        system, path = resolve(given)
        name = os.path.basename(path := path.rstrip("/")).lower()
        suffix = next((end for end in (*DELIMITERS, ".parquet") if name.endswith(end)), "")
        if given.endswith("/"):
            suffix = ""
        elif not given or not (suffix or "." not in name or system.isdir(path)):
            raise InputError(
                f"cannot export to {given!r}; name a .csv, .tsv, .csv.gz or .parquet file, "
                "or a folder with a slash at the end"
            )
        return cls(given, system, path, suffix)

    def check(self, sources: Sources) -> None:
        """Refuse a place that cannot be written, or must not be."""
        try:
            self.system.invalidate_cache()
            if self.suffix and self.system.isdir(self.path):
                raise IsADirectoryError("it is a folder; end it with a slash to write parts in it")
            if not self.suffix and self.system.isfile(self.path):
                raise NotADirectoryError("it is a file; name a folder, or a .csv or .parquet file")
            self._spare(sources)
            with self.draft() as probe:
                self.system.pipe_file(probe, b"")
        except OSError as error:
            raise InputError(f"cannot export to {self.given}: {error}") from error

    @contextmanager
    def draft(self) -> Iterator[str]:
        """A hidden name to write under. Nothing is left there, nor of exports that were killed."""
        folder, prefix = Folder(self.system, self.path), ".export-"
        if self.suffix or (folder.is_local and not os.path.lexists(self.path)):
            parent, name = os.path.split(self.path)
            folder, prefix = Folder(self.system, parent), f".{name[:48]}.export-"
        folder.create()
        for name in folder.names():
            if re.fullmatch(re.escape(prefix) + "[0-9a-f]{32}", name):
                self._remove(f"{folder.path}/{name}")
        path = f"{folder.path}/{prefix}{uuid.uuid4().hex}"
        try:
            yield path
        finally:
            self._remove(path)

    def publish_file(self, draft: str) -> None:
        self.system.mv(draft, self.path)

    def publish_parts(self, draft: Folder, names: Sequence[str]) -> None:
        folder = Folder(self.system, self.path)
        if not set(names) <= set(draft.names()):
            raise FileNotFoundError("the workers do not all see this folder; export to one file")
        if folder.is_local and not os.path.lexists(self.path):
            return os.rename(draft.path, self.path)
        old = self._old_parts()
        # Parts move one by one. Meanwhile, a file that is no Parquet makes any reader stop.
        self.system.pipe_file(f"{self.path}/{_UNFINISHED}", _WARNING)
        folder.delete(old)
        draft.transfer(list(names), folder)
        return folder.delete([_UNFINISHED])

    def _spare(self, sources: Sources) -> None:
        names = [] if self.suffix else [part_name(0, 1), *self._old_parts()]
        for path in [f"{self.path}/{name}" for name in names] or [self.path]:
            if source := sources.reader_of(absolute_url(self.system, path)):
                raise InputError(
                    f"exporting to {self.given} would write into the input {source}; "
                    "choose another place"
                )
        is_replacing = self.suffix and self.system.isfile(self.path) and self.system.size(self.path)
        if is_replacing and not sources.are_all_known and not self._is_export(self.path):
            raise FileExistsError(
                "it is no earlier export, and may be an input of the run, as the store cannot "
                "tell where those are; choose another name, or delete the file first"
            )

    def _old_parts(self) -> list[str]:
        """The parts of an earlier export. Another file with such a name is in the way."""
        names = [*filter(_PART.fullmatch, Folder(self.system, self.path).names())]
        for name in names:
            if not self._is_export(part := f"{self.path}/{name}"):
                raise FileExistsError(
                    f"{part} is not from an export; move it or choose a new folder"
                )
        return names

    def _is_export(self, path: str) -> bool:
        with suppress(pa.ArrowInvalid, gzip.BadGzipFile, EOFError, UnicodeError, csv.Error):
            if self.suffix not in DELIMITERS:
                with self.system.open(path, "rb") as file:
                    return bool(pq.read_schema(file).metadata == SIGNATURE)
            with self.system.open(path, "rt", compression="infer", encoding="utf-8") as file:
                line = file.readline(_LONGEST_HEADER)
            names = next(csv.reader([line], delimiter=DELIMITERS[self.suffix]))
            return names[1:3] == [*COLUMNS] and set(names[3:]) <= set(EXTRA_COLUMNS)
        return False

    def _remove(self, path: str) -> None:
        with suppress(OSError):
            self.system.invalidate_cache()
            self.system.rm(path, recursive=True)
