"""The way back from a table's rows to the user's own columns, which are read again."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.cells import CellReader, refuse
from scalable_pot._data.tables.files import File, find_files
from scalable_pot._data.tables.layout import Layout
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Batch, Format, Part, plain, rows_per_piece, tidied
from scalable_pot._data.tables.readers import is_frame
from scalable_pot._data.tables.selection import Names, Request, select
from scalable_pot._data.tables.sources import Source, Work, checksums, length_of
from scalable_pot._data.tables.staging import Staged, Stager, read_scratch, write_scratch
from scalable_pot._errors import InputError, redact
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._stores.folder import Folder
from scalable_pot._types import Array, Ints

_STAGE = "Reading the input again"
# Text that a number can replace. A leading zero or a plus marks a code, and digits are limited.
_INTEGER = r"^(0|-?[1-9]\d{0,17})$"
_FLOAT = r"^-?(0|[1-9]\d{0,14})(\.\d{1,20}(e[-+]?\d\d?)?|e[-+]\d\d?)?$"


class Excerpt(NamedTuple):
    """Some rows of the input."""

    columns: pa.Table
    features: Array | None  # Encoded, and not scaled. None unless a layout was given.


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
    files: Sequence[File]  # None, for a frame.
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
        numbering: Numbering,
    ) -> "Origin":
        columns, roles, formats = source.header.columns, stager.first, stager.request.formats
        used = set(roles.positions)
        shown = [c.name for at, c in enumerate(columns) if at in used or not c.on_request]
        codes = [at for at, place in roles.places.items() if formats[place].kind == "category"]
        frame, is_lazy = None if source.files else source.table, not source.is_in_memory
        if is_frame(frame, "pandas"):
            frame = source.table.copy(deep=False)  # Its owner may go on to sort or edit it.
        is_lazy = is_lazy and not source.files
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
            numbering=numbering,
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
            if self.checksum_of and source.map(_STAGE, self.checksum_of) != self.checksums:
                raise self._changed("the Dask frame")
            return
        for file in self.files:
            try:
                found = find_files(file.url)
            except InputError as error:
                secret = "; a URL's password or query is not stored" * ("***" in file.url)
                raise InputError(f"the input is gone: {error}{secret}") from error
            if found != [file]:
                raise self._changed(file.url)
        sums = checksums(self.files, runner)
        for file, now, then in zip(self.files, sums, self.checksums, strict=True):
            if now != then:
                raise self._changed(file.url)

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
        wanted, order = np.unique(self.numbering.in_data(np.asarray(rows)), return_inverse=True)
        wanted = wanted if len(wanted) else np.zeros(1, np.int64)  # for the columns' types
        source = self._source(runner)
        reader = self._reader(source, names, typed, layout, wanted)
        numbers = np.unique(np.searchsorted(reader.starts, wanted, "right") - 1).tolist()
        pieces = [piece for part in source.map(_STAGE, reader.collect, numbers) for piece in part]
        schema = _common_schema([piece.schema for piece in pieces])
        table = pa.concat_tables(reader.conform(piece.content, schema) for piece in pieces)
        return reader.excerpt(table.take(order))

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
        """Like `take`, for all rows. They go by way of files, as text must be read in order."""
        source = self._source(runner)
        reader = self._reader(source, names, typed, layout, None)
        work = reader.collect
        if not source.is_in_memory:
            Folder.at(folder := workdir()).create()
            work = partial(reader.collect, prefix=f"{folder}/columns-{uuid.uuid4().hex}")
        pieces = [piece for part in source.map(_STAGE, work) for piece in part]
        schema = _common_schema([piece.schema for piece in pieces])
        contents = [piece.content for piece in pieces]
        loaded = runner.spread(contents) if source.is_in_memory else Blocks.of(contents)
        reader = replace(reader, removed=reader.removed[:0])  # which no later task needs

        starts = np.cumsum([0, *(piece.rows for piece in pieces)])
        firsts = starts.searchsorted([span.start for span in spans], "right") - 1
        groups = map(range, firsts, starts.searchsorted([span.stop for span in spans]))
        cuts = Blocks.of(
            zip([span.start for span in spans] - starts[firsts], map(len, spans), strict=True)
        )
        tables = loaded.map(reader.conform, schema).regrouped(groups).map(_cut, cuts)
        return tables.map(reader.excerpt)

    def _source(self, runner: Runner) -> Source:
        if not self.files and self.frame is None:
            raise InputError(
                "the input was a data frame, which a store cannot read again; export from the "
                "result that the run returned, or run on a file"
            )
        source = Source(list(self.files) or self.frame, self.options, runner)
        if len(source) != len(self.part_rows):
            raise self._changed(self.name)
        return source

    def _reader(
        self,
        source: Source,
        names: Sequence[str],
        typed: bool,
        layout: Layout | None,
        wanted: Ints | None,
    ) -> "_Rereader":
        guesses = typed and source.header.delimiter is not None
        return _Rereader(
            names=names,
            may_be_numbers=[guesses and self.find(name) not in self.codes for name in names],
            request=Request(
                self.options, ids_optional=True, allow_empty=True, formats=self.formats
            ),
            layout=layout,
            starts=list(accumulate(self.part_rows, initial=0)),
            decimals=self.decimals,
            wanted=wanted,
            removed=self.numbering.removed,
        )

    def _changed(self, name: str) -> InputError:
        return InputError(
            f"{name} has changed since the run, so its columns may no longer belong to these "
            "rows; put it back as it was, or run again"
        )


class _Piece(NamedTuple):
    content: pa.Table | str  # The rows, or the file that holds them.
    rows: int
    schema: pa.Schema  # The narrowest that holds them.


@dataclass(frozen=True)
class _Rereader:
    """Reads the named columns. Given a layout, it adds the staged values as one more column."""

    names: Sequence[str]
    may_be_numbers: Sequence[bool]
    request: Request
    layout: Layout | None
    starts: Sequence[int]  # The first row of each part.
    decimals: Sequence[str | None]
    wanted: Ints | None  # Rows of data, ascending. By default all but the removed ones.
    removed: Ints

    def collect(self, part: Part, number: int, prefix: str | None = None) -> list[_Piece]:
        pieces: list[_Piece] = []
        for table in self._tables(part, number):
            content = table
            if prefix is not None:
                with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
                    stream.write_table(table)
                content = f"{prefix}-{number}-{len(pieces)}"
                write_scratch(content, memoryview(sink.getvalue()))
            pieces.append(_Piece(content, len(table), self._narrowest(table)))
        return pieces

    def conform(self, content: pa.Table | str, schema: pa.Schema) -> pa.Table:
        if isinstance(content, str):
            content = pa.ipc.open_stream(pa.py_buffer(read_scratch(content))).read_all()
        columns = content.columns
        for at, may_be in enumerate(self.may_be_numbers):
            if may_be and schema.types[at] != pa.string():
                columns[at] = self._numerals(columns[at])
        return pa.table(columns, schema.names).cast(schema, safe=False)

    def excerpt(self, table: pa.Table) -> Excerpt:
        columns = table.select(range(len(self.names))).rename_columns(list(self.names))
        if self.layout is None:
            return Excerpt(columns, None)
        values = table.columns[-1].combine_chunks().flatten().to_numpy(zero_copy_only=False)
        return Excerpt(columns, self.layout.encode(values.reshape(-1, len(self.request.formats))))

    def _tables(self, part: Part, number: int) -> Iterator[pa.Table]:
        if (header := part.header()) is None:
            return
        named, reader = [*map(Names.of(header).one, self.names)], None
        positions = list(dict.fromkeys(named))
        if (
            self.layout is not None
        ):  # A few rows may not show the decimal mark that all of them did.
            options = replace(self.request.options, decimal=self.decimals[number])
            request = replace(self.request, options=options, names=self.layout.names)
            roles = select(header, request)
            reader = CellReader(header, roles, request)
            positions = list(dict.fromkeys(named + roles.features))
        start, stop = self.starts[number], self.starts[number + 1]
        if self.wanted is not None:
            stop = self.wanted[self.wanted.searchsorted(stop) - 1] + 1
        width = sum(header.columns[at].length or 1 for at in positions)
        for batch in part.batches(positions or [0], rows_per_piece(width or 1)):
            rows = self._chosen(range(start, start := start + length_of(batch)))
            if len(rows):
                cells = {at: column.take(rows) for at, column in batch.cells.items()}
                columns = [plain(cells[at]) for at in named]
                if reader is not None:
                    columns.append(_staged(reader, Batch(cells, lambda _: header.origin)))
                columns = columns or [pa.nulls(len(rows))]
                yield pa.table(columns, [str(at) for at in range(len(columns))])
            if start >= stop:
                return
        raise InputError(f"{header.origin} has lost rows since the run; run again")

    def _chosen(self, span: range) -> Ints:
        """The places in this run of rows of those that are wanted."""
        listed = self.removed if self.wanted is None else self.wanted
        inside = listed[slice(*listed.searchsorted([span.start, span.stop]))] - span.start
        return np.delete(np.arange(len(span)), inside) if self.wanted is None else inside

    def _narrowest(self, table: pa.Table) -> pa.Schema:
        types = table.schema.types
        for at in np.flatnonzero(self.may_be_numbers):
            text = self._numerals(table[int(at)]).drop_null().unique()
            fits = ((pa.null(), "^$"), (pa.int64(), _INTEGER), (pa.float64(), _FLOAT))
            found = (kind for kind, form in fits if _all_match(text, form))
            types[at] = next(found, pa.string())
        return pa.schema(zip(table.column_names, types, strict=True))

    def _numerals(self, text: pa.ChunkedArray) -> pa.ChunkedArray:
        text = tidied(text)
        if "," not in self.decimals:
            return text
        return pc.replace_substring(pc.replace_substring(text, ".", " "), ",", ".")


def _staged(reader: CellReader, batch: Batch) -> pa.Array:
    values = reader.features(batch)
    refuse(reader.faults)
    assert values is not None
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _all_match(text: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(text, pattern).false_count


def _common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """For each column a type that holds those of all pieces; text, if there is no other."""
    fields = []
    for alike in zip(*dict.fromkeys(schemas), strict=True):
        try:
            (common,) = pa.unify_schemas(
                [pa.schema([one]) for one in alike], promote_options="permissive"
            )
        except pa.ArrowException:
            common = alike[0].with_type(pa.string())
        fields.append(common.with_type(pa.string()) if common.type == pa.null() else common)
    return pa.schema(fields)


def _cut(tables: list[pa.Table], cut: tuple[int, int]) -> pa.Table:
    return pa.concat_tables(tables).slice(*cut)
