"""The way back from a table's rows to its input, to read the user's own columns again."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.files import File, checksums
from scalable_pot._data.tables.layout import Layout
from scalable_pot._data.tables.part import Format, TablePart, plain, rows_per_piece, tidied
from scalable_pot._data.tables.selection import Columns, Names, Request, select
from scalable_pot._data.tables.sources import Source, Work, is_frame
from scalable_pot._data.tables.staging import (
    CellReader,
    Staged,
    Stager,
    read_scratch,
    write_scratch,
)
from scalable_pot._errors import InputError, is_redacted, redact
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._stores.folder import Folder
from scalable_pot._types import Array, Ints

_STORED_LISTS = "columns", "on_request", "feature_columns", "part_rows", "decimals", "codes"
_STAGE = "Reading the input again"
# Text that a number can replace: no leading zero or plus, as codes have, and no digit too many.
_NUMBERS = {
    pa.null(): "^$",
    pa.int64(): r"^(0|-?[1-9]\d{0,17})$",
    pa.float64(): r"^-?(0(\.0*\d{1,17})?|[1-9]\d{0,14}(\.\d{1,16})?|\d(\.\d{1,18})?e[-+]\d\d?)$",
}


class Excerpt(NamedTuple):
    """Some rows of the input."""

    columns: pa.Table
    features: Array | None  # Encoded, and not scaled. None unless a layout was given.


class _Chunk(NamedTuple):
    """The chosen rows of one batch."""

    content: pa.Table | str  # The table, or the file that holds it.
    rows: int
    schema: pa.Schema  # The narrowest that holds its values.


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
        """Arrays and JSON values by name. The rows' numbers are not kept: a result has them."""
        files = zip(self.files, self.checksums, strict=False)
        formats = enumerate(self.formats)
        return {
            **{name: list(getattr(self, name)) for name in _STORED_LISTS},
            "name": self.name,
            "files": [[redact(file.url), file.size, checksum] for file, checksum in files],
            "options": asdict(self.options),
            "width": len(self.formats),
            "formats": {str(at): asdict(form) for at, form in formats if form != Format()},
            "removed": self.numbering.removed if len(self.numbering.removed) else None,
        }

    @staticmethod
    def from_fields(fields: Mapping[str, Any]) -> "Origin":
        formats = [Format()] * fields["width"]
        for place, form in fields["formats"].items():
            formats[int(place)] = Format(**{**form, "levels": tuple(form["levels"])})
        removed = () if fields.get("removed") is None else fields["removed"]
        lists: dict[str, Any] = {name: tuple(fields[name]) for name in _STORED_LISTS}
        return Origin(
            **lists,
            name=fields["name"],
            files=[File(url, size) for url, size, _ in fields["files"]],
            checksums=[checksum for *_, checksum in fields["files"]],
            options=Columns(**fields["options"]),
            formats=tuple(formats),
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
                raise _changed("the Dask frame")
            return
        if any(is_redacted(file.url) for file in self.files):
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

        A text file's cells come as text or, if `typed`, as nulls and numbers where they can.
        """
        source, reader = self._open(runner, names, typed, layout)
        wanted, order = np.unique(self.numbering.in_data(rows), return_inverse=True)
        wanted = wanted if len(wanted) else np.zeros(1, np.int64)  # for the columns' types
        numbers = np.unique(np.searchsorted(reader.starts, wanted, "right") - 1).tolist()
        parts = source.map(_STAGE, partial(reader.read, listed=wanted, keeps_listed=True), numbers)
        chunks = [chunk for part in parts for chunk in part]
        schema = _common_schema(chunks)
        table = pa.concat_tables(reader.load(chunk.content, schema) for chunk in chunks)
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
        """Like `take`, for all rows. They go by way of files, as text can only be read in order."""
        source, reader = self._open(runner, names, typed, layout)
        work = partial(reader.read, listed=self.numbering.removed, keeps_listed=False)
        if not source.is_in_memory:
            Folder.at(folder := workdir()).create()
            work = partial(work, prefix=f"{folder}/columns-{uuid.uuid4().hex}")
        chunks = [chunk for part in source.map(_STAGE, work) for chunk in part]
        contents = [chunk.content for chunk in chunks]
        stored = runner.spread(contents) if source.is_in_memory else Blocks.of(contents)
        tables = stored.map(reader.load, _common_schema(chunks))

        starts = np.cumsum([0, *(chunk.rows for chunk in chunks)])
        firsts = starts.searchsorted([span.start for span in spans], "right") - 1
        groups = map(range, firsts, starts.searchsorted([span.stop for span in spans]))
        spanned = tables.regrouped(groups).map(_slice, Blocks.of(spans), Blocks.of(starts[firsts]))
        return spanned.map(reader.excerpt)

    def _open(
        self, runner: Runner, names: Sequence[str], typed: bool, layout: Layout | None
    ) -> tuple[Source, "_ExcerptReader"]:
        source = self._source(runner)
        is_typing = typed and source.format == "CSV"
        numeric = [at for at, n in enumerate(names) if is_typing and self.find(n) not in self.codes]
        request = Request(self.options, ids_optional=True, allow_empty=True, formats=self.formats)
        starts = list(accumulate(self.part_rows, initial=0))
        reader = _ExcerptReader(names, is_typing, numeric, request, layout, starts, self.decimals)
        return source, reader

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


def _changed(name: str) -> InputError:
    return InputError(
        f"{name} has changed since the run, so its columns may no longer belong to these rows; "
        "put it back as it was, or repeat the run with --export, and --overwrite if rows differ"
    )


@dataclass(frozen=True)
class _ExcerptReader:
    """Its tables name their columns by position, and hold staged values in one more column."""

    names: Sequence[str]
    is_typing: bool  # Whether the cells are a CSV file's, and an empty one is to be null.
    may_be_numbers: Sequence[int]  # The places in `names` whose text is then typed if it can be.
    request: Request
    layout: Layout | None
    starts: Sequence[int]  # The first row of each part, and the end of the last.
    decimals: Sequence[str | None]  # The mark of each part, which a few rows may not show.

    def read(
        self,
        part: TablePart,
        number: int,
        listed: Ints,
        keeps_listed: bool,
        prefix: str | None = None,
    ) -> list[_Chunk]:
        chunks: list[_Chunk] = []
        for table in self._tables(part, number, listed, keeps_listed):
            content = _save(table, f"{prefix}-{number}-{len(chunks)}") if prefix else table
            chunks.append(_Chunk(content, len(table), self._narrowest(table)))
        return chunks

    def _tables(
        self, part: TablePart, number: int, listed: Ints, keeps_listed: bool
    ) -> Iterator[pa.Table]:
        """The listed rows of a part or else all the others, batch by batch."""
        if (header := part.header()) is None:
            return
        named = [*map(Names.of(header).one, self.names)]
        reader, positions = None, named
        if self.layout is not None:
            options = replace(self.request.options, decimal=self.decimals[number])
            request = replace(self.request, options=options, names=self.layout.names)
            reader = CellReader(header, roles := select(header, request), request)
            positions = named + roles.features
        positions = list(dict.fromkeys(positions)) or [0]
        start, stop = self.starts[number : number + 2]
        if keeps_listed:
            stop = listed[listed.searchsorted(stop) - 1] + 1
        width = sum(header.columns[at].length or 1 for at in positions)
        for batch in part.batches(positions, rows_per_piece(width)):
            length = batch.rows
            rows = listed[slice(*listed.searchsorted([start, start + length]))] - start
            if len(rows := rows if keeps_listed else np.delete(np.arange(length), rows)):
                cells = {at: plain(column).take(rows) for at, column in batch.cells.items()}
                columns = [cells[at] for at in named]
                if self.is_typing:
                    columns = [pc.if_else(pc.equal(text, ""), None, text) for text in columns]
                columns.append(reader.as_lists(cells) if reader else pa.nulls(len(rows)))
                yield pa.table(columns, [str(at) for at in range(len(columns))])
            if (start := start + length) >= stop:
                return
        raise InputError(f"{header.origin} has changed since the run: it has fewer rows")

    def _narrowest(self, table: pa.Table) -> pa.Schema:
        types = table.schema.types
        for at in self.may_be_numbers:
            text = self._numerals(pa.chunked_array([table[at].unique()]))
            fitting = (
                kind
                for kind, form in _NUMBERS.items()
                if pc.all(pc.match_substring_regex(text, form), min_count=0).as_py()
            )
            types[at] = next(fitting, pa.string())
        return pa.schema(zip(table.column_names, types, strict=True))

    def _numerals(self, text: pa.ChunkedArray) -> pa.ChunkedArray:
        """With a decimal point, and null for gaps. Beside commas, a point makes no number."""
        text = tidied(text)
        if "," not in self.decimals:
            return text
        return pc.replace_substring(pc.replace_substring(text, ".", " "), ",", ".")

    def load(self, content: pa.Table | str, schema: pa.Schema) -> pa.Table:
        if isinstance(content, str):
            content = pa.ipc.open_stream(pa.py_buffer(read_scratch(content))).read_all()
        columns = content.columns
        for at in self.may_be_numbers:
            if schema.types[at] != pa.string():
                columns[at] = self._numerals(columns[at])
        return pa.table(columns, schema.names).cast(schema, safe=False)

    def excerpt(self, table: pa.Table) -> Excerpt:
        columns = table.select(range(len(self.names))).rename_columns(list(self.names))
        if self.layout is None:
            return Excerpt(columns, None)
        values = table.columns[-1].combine_chunks().flatten().to_numpy(zero_copy_only=False)
        return Excerpt(columns, self.layout.encode(values.reshape(-1, len(self.request.formats))))


def _common_schema(chunks: Sequence[_Chunk]) -> pa.Schema:
    """For each column a type that holds the values of all chunks; text, if there is no other."""
    fields = []
    for alike in zip(*dict.fromkeys(chunk.schema for chunk in chunks), strict=True):
        schemas = [pa.schema([one]) for one in alike]
        try:
            (common,) = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException:
            common = alike[0].with_type(pa.null())
        fields.append(common.with_type(pa.string()) if common.type == pa.null() else common)
    return pa.schema(fields)


def _slice(tables: list[pa.Table], span: range, first: int) -> pa.Table:
    return pa.concat_tables(tables).slice(span.start - first, len(span))


def _save(table: pa.Table, url: str) -> str:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
        stream.write_table(table)
    write_scratch(url, memoryview(sink.getvalue()))
    return url
