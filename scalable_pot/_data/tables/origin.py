"""The way back from a table's rows to the input that they were read from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from scalable_pot._data.tables.excerpts import STAGE, Excerpt, ExcerptReader
from scalable_pot._data.tables.files import File
from scalable_pot._data.tables.layout import Layout
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Format
from scalable_pot._data.tables.readers import is_frame
from scalable_pot._data.tables.selection import Names, Request
from scalable_pot._data.tables.sources import Source, Work, checksums
from scalable_pot._data.tables.staging import Staged, Stager
from scalable_pot._errors import InputError, redact
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._types import Ints

_HIDDEN = "***"  # What `redact` leaves of a secret.


class Numbering(NamedTuple):
    """Where a table's rows are among those that were read."""

    removed: Ints  # The rows of data that are not in the table, ascending.
    skipped: Ints  # For each row that has a number but no data, the rows of data above it.

    def in_data(self, rows: Ints) -> Ints:
        kept_above = self.removed - np.arange(len(self.removed))
        return rows + kept_above.searchsorted(rows, "right")

    def in_input(self, rows: Ints) -> Ints:
        """The numbers that pandas gives these rows."""
        rows = self.in_data(rows)
        return rows + self.skipped.searchsorted(rows, "right")

    def counts_up(self, rows: int) -> bool:
        """Whether the table is all of the input, but for any empty rows below it."""
        return not len(self.removed) and not (self.skipped < rows).any()


@dataclass(frozen=True)
class Origin:
    """What a table was read from, and how. Rows are counted as in the table."""

    name: str
    columns: tuple[str, ...]
    on_request: tuple[str, ...]  # An index or a folder's keys, which only count where named.
    feature_columns: tuple[str, ...]  # One for each column of `Layout.origins`.
    files: Sequence[File] = field(repr=False)  # Empty for a frame.
    checksums: Sequence[int]  # Of each file, or of each partition of a Dask frame.
    options: Columns
    formats: tuple[Format, ...]
    part_rows: Sequence[int]
    decimals: Sequence[str | None]  # The mark of each part.
    codes: tuple[str, ...]  # The columns whose numerals are names: the id and the categories.
    numbering: Numbering
    frame: Any = field(default=None, repr=False, compare=False)  # Which no store keeps.
    checksum_of: Work[int] | None = None  # A partition of a Dask frame.

    @staticmethod
    def of(
        source: Source,
        stager: Stager,
        parts: Sequence[Staged],
        sums: Sequence[int],
        skipped: Sequence[int],
    ) -> "Origin":
        columns, roles, formats = source.header.columns, stager.first, stager.request.formats
        used = set(roles.positions)
        shown = [c.name for at, c in enumerate(columns) if at in used or not c.on_request]
        codes = [at for at, place in roles.places.items() if formats[place].kind == "category"]
        frame = None if source.files else source.table
        is_lazy = frame is not None and not source.is_in_memory
        if is_frame(frame, "pandas"):
            frame = source.table.copy(deep=False)  # Its owner may go on to sort or edit it.
        return Origin(
            name=redact(source.name) if source.files else "a data frame",
            columns=tuple(dict.fromkeys(shown)),
            on_request=tuple(column.name for column in columns if column.on_request),
            feature_columns=(),
            files=source.files,
            checksums=[part.checksum() for part in parts] if is_lazy else sums,
            options=source.options,
            formats=formats,
            part_rows=[part.rows for part in parts],
            decimals=[part.decimal for part in parts],
            codes=tuple(columns[at].name for at in (roles.id, *codes) if at is not None),
            numbering=Numbering(np.empty(0, np.int64), np.array(skipped, np.int64)),
            frame=frame,
            checksum_of=stager.checksum if is_lazy else None,
        )

    def fields(self) -> dict[str, Any]:
        """Arrays and JSON values by name."""
        files = zip(self.files, self.checksums, strict=False)
        formats = enumerate(self.formats)
        return {
            "name": self.name,
            "columns": list(self.columns),
            "on_request": list(self.on_request),
            "feature_columns": list(self.feature_columns),
            "files": [[redact(file.url), file.size, checksum] for file, checksum in files],
            "options": asdict(self.options),
            "width": len(self.formats),
            "formats": {str(at): asdict(form) for at, form in formats if form != Format()},
            "part_rows": list(self.part_rows),
            "decimals": list(self.decimals),
            "codes": list(self.codes),
            "removed": self.numbering.removed if len(self.numbering.removed) else None,
        }

    @staticmethod
    def from_fields(fields: Mapping[str, Any]) -> "Origin":
        """The row numbers of the input are not kept, since a result has them as its ids."""
        formats = [Format()] * fields["width"]
        for place, form in fields["formats"].items():
            own = {name: form[name] for name in asdict(Format()) if name in form}
            formats[int(place)] = Format(**{**own, "levels": tuple(form["levels"])})
        removed = () if fields.get("removed") is None else fields["removed"]
        return Origin(
            name=fields["name"],
            columns=tuple(fields["columns"]),
            on_request=tuple(fields["on_request"]),
            feature_columns=tuple(fields["feature_columns"]),
            files=[File(url, size) for url, size, _ in fields["files"]],
            checksums=[checksum for *_, checksum in fields["files"]],
            options=Columns(**fields["options"]),
            formats=tuple(formats),
            part_rows=fields["part_rows"],
            decimals=fields["decimals"],
            codes=tuple(fields["codes"]),
            numbering=Numbering(np.asarray(removed, np.int64), np.empty(0, np.int64)),
        )

    def find(self, name: str) -> str | None:
        """The input's own spelling of a column's name."""
        names = self.columns + self.on_request
        return next((names[at] for at in Names(self.name, names).all(name)), None)

    def without(self, rows: Ints) -> "Origin":
        """For the table that is left when these rows are taken out."""
        removed = np.union1d(self.numbering.removed, self.numbering.in_data(rows))
        return replace(self, numbering=self.numbering._replace(removed=removed.astype(np.int64)))

    def check(self, runner: Runner) -> None:
        """Refuse an input that has changed or gone."""
        if not self.files:
            source = self._source(runner)
            if self.checksum_of and source.map(STAGE, self.checksum_of) != self.checksums:
                raise _changed("the Dask frame")
            return
        if any(_HIDDEN in file.url for file in self.files):
            raise InputError(
                f"{self.name} cannot be read again, as a store keeps no URL's password or query; "
                "export from the result that the run returned, or run on a URL without them"
            )
        try:
            sums = checksums(self.files, runner)
        except InputError as error:
            raise InputError(f"the input is gone, and its columns with it: {error}") from error
        for file, now, then in zip(self.files, sums, self.checksums, strict=True):
            if now != then:
                raise _changed(file.url)

    def take(
        self,
        rows: Ints,
        names: Sequence[str],
        runner: Runner,
        *,
        typed: bool = False,
        layout: Layout | None = None,
    ) -> Excerpt:
        """These columns of a few rows, in the order given, and with `layout` their features.

        A text file's cells come as text or, if `typed`, as numbers where that loses nothing.
        """
        source = self._source(runner)
        return self._reader(source, names, typed, layout).take(source, self.numbering.in_data(rows))

    def blocks(
        self,
        spans: Sequence[range],
        names: Sequence[str],
        runner: Runner,
        workdir: Callable[[], str],
        *,
        typed: bool = False,
        layout: Layout | None = None,
    ) -> Blocks[Excerpt]:
        """Like `take`, for all rows: one pass now, and then a block for each span."""
        source = self._source(runner)
        reader = self._reader(source, names, typed, layout)
        return reader.blocks(source, self.numbering.removed, spans, runner, workdir)

    def _source(self, runner: Runner) -> Source:
        if not self.files and self.frame is None:
            raise InputError(
                "the input was a data frame, which a store cannot read again; export from the "
                "result that the run returned, or run on a file"
            )
        source = Source(list(self.files) or self.frame, self.options, runner)
        if len(source) != len(self.part_rows):
            raise _changed(self.name)
        return source

    def _reader(
        self, source: Source, names: Sequence[str], typed: bool, layout: Layout | None
    ) -> ExcerptReader:
        guesses = typed and source.header.delimiter is not None
        request = Request(self.options, ids_optional=True, allow_empty=True, formats=self.formats)
        return ExcerptReader(
            names=names,
            may_be_numbers=[guesses and self.find(name) not in self.codes for name in names],
            request=request,
            layout=layout,
            starts=list(accumulate(self.part_rows, initial=0)),
            decimals=self.decimals,
        )


def _changed(name: str) -> InputError:
    return InputError(
        f"{name} has changed since the run, so its columns may no longer belong to these rows; "
        "put it back as it was, or run again with --overwrite (overwrite=True)"
    )
