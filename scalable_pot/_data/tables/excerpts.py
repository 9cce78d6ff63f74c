"""The user's own columns of chosen rows, read once more from the input."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.cells import CellReader, refuse
from scalable_pot._data.tables.layout import Layout
from scalable_pot._data.tables.part import Batch, Header, Part, plain, rows_per_piece, tidied
from scalable_pot._data.tables.selection import Names, Request, select
from scalable_pot._data.tables.sources import Source, length_of
from scalable_pot._data.tables.staging import read_scratch, write_scratch
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._stores.folder import Folder
from scalable_pot._types import Array, Ints

STAGE = "Reading the input again"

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


class _Cutting(NamedTuple):
    """The chosen rows of one batch."""

    content: pa.Table | str  # The table, or the file that holds it.
    rows: int
    schema: pa.Schema  # The narrowest that holds its values.


@dataclass(frozen=True)
class ExcerptReader:
    """Rows count among the input's rows of data.

    On their way, the columns go by their positions, and staged values travel as one more column.
    """

    names: Sequence[str]
    may_be_numbers: Sequence[bool]  # For each name: whether its text is to be typed if it can be.
    request: Request
    layout: Layout | None
    starts: Sequence[int]  # The first row of each part, and the end of the last.
    decimals: Sequence[str | None]  # The mark of each part, which a few rows may not show.

    def take(self, source: Source, rows: Ints) -> Excerpt:
        wanted, order = np.unique(rows, return_inverse=True)
        wanted = wanted if len(wanted) else np.zeros(1, np.int64)  # for the columns' types
        numbers = np.unique(np.searchsorted(self.starts, wanted, "right") - 1).tolist()
        parts = source.map(STAGE, partial(self._cut, listed=wanted, keeps_listed=True), numbers)
        cuttings = [cutting for part in parts for cutting in part]
        schema = _common_schema(cuttings)
        table = pa.concat_tables(self._load(cutting.content, schema) for cutting in cuttings)
        return self._excerpt(table.take(order))

    def blocks(
        self,
        source: Source,
        removed: Ints,
        spans: Sequence[range],
        runner: Runner,
        workdir: Callable[[], str],
    ) -> Blocks[Excerpt]:
        """All rows but the removed. They go by way of files, as text can only be read in order."""
        work = partial(self._cut, listed=removed, keeps_listed=False)
        if not source.is_in_memory:
            Folder.at(folder := workdir()).create()
            work = partial(work, prefix=f"{folder}/columns-{uuid.uuid4().hex}")
        cuttings = [cutting for part in source.map(STAGE, work) for cutting in part]
        contents = [cutting.content for cutting in cuttings]
        stored = runner.spread(contents) if source.is_in_memory else Blocks.of(contents)
        tables = stored.map(self._load, _common_schema(cuttings))

        starts = np.cumsum([0, *(cutting.rows for cutting in cuttings)])
        firsts = starts.searchsorted([span.start for span in spans], "right") - 1
        groups = map(range, firsts, starts.searchsorted([span.stop for span in spans]))
        spanned = tables.regrouped(groups).map(_slice, Blocks.of(spans), Blocks.of(starts[firsts]))
        return spanned.map(self._excerpt)

    def _cut(
        self, part: Part, number: int, listed: Ints, keeps_listed: bool, prefix: str | None = None
    ) -> list[_Cutting]:
        cuttings: list[_Cutting] = []
        for table in self._tables(part, number, listed, keeps_listed):
            content = (
                table if prefix is None else _save(table, f"{prefix}-{number}-{len(cuttings)}")
            )
            cuttings.append(_Cutting(content, len(table), self._narrowest(table)))
        return cuttings

    def _tables(
        self, part: Part, number: int, listed: Ints, keeps_listed: bool
    ) -> Iterator[pa.Table]:
        """The listed rows of a part or else all the others, batch by batch."""
        if (header := part.header()) is None:
            return
        named = [*map(Names.of(header).one, self.names)]
        reader, features = self._cell_reader(header, number)
        positions = list(dict.fromkeys(named + features)) or [0]
        start, stop = self.starts[number : number + 2]
        if keeps_listed:
            stop = listed[listed.searchsorted(stop) - 1] + 1
        width = sum(header.columns[at].length or 1 for at in positions)
        for batch in part.batches(positions, rows_per_piece(width)):
            length = length_of(batch)
            rows = listed[slice(*listed.searchsorted([start, start + length]))] - start
            if len(rows := rows if keeps_listed else np.delete(np.arange(length), rows)):
                cells = {at: plain(column).take(rows) for at, column in batch.cells.items()}
                columns = [cells[at] for at in named]
                columns.append(_staged(reader, cells, header) if reader else pa.nulls(len(rows)))
                yield pa.table(columns, [str(at) for at in range(len(columns))])
            if (start := start + length) >= stop:
                return
        raise InputError(f"{header.origin} has changed since the run: it has fewer rows")

    def _cell_reader(self, header: Header, number: int) -> tuple[CellReader | None, list[int]]:
        """If features are wanted: what stages them, and the positions of their columns."""
        if self.layout is None:
            return None, []
        options = replace(self.request.options, decimal=self.decimals[number])
        request = replace(self.request, options=options, names=self.layout.names)
        roles = select(header, request)
        return CellReader(header, roles, request), roles.features

    def _narrowest(self, table: pa.Table) -> pa.Schema:
        types = table.schema.types
        for at in np.flatnonzero(self.may_be_numbers).tolist():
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

    def _load(self, content: pa.Table | str, schema: pa.Schema) -> pa.Table:
        if isinstance(content, str):
            content = pa.ipc.open_stream(pa.py_buffer(read_scratch(content))).read_all()
        columns = content.columns
        for at in np.flatnonzero(self.may_be_numbers):
            if schema.types[at] != pa.string():
                columns[at] = self._numerals(columns[at])
        return pa.table(columns, schema.names).cast(schema, safe=False)

    def _excerpt(self, table: pa.Table) -> Excerpt:
        columns = table.select(range(len(self.names))).rename_columns(list(self.names))
        if self.layout is None:
            return Excerpt(columns, None)
        values = table.columns[-1].combine_chunks().flatten().to_numpy(zero_copy_only=False)
        return Excerpt(columns, self.layout.encode(values.reshape(-1, len(self.request.formats))))


def _staged(reader: CellReader, cells: dict[int, pa.Array], header: Header) -> pa.Array:
    values = reader.features(Batch(cells, lambda _: header.origin))
    refuse(reader.faults)
    assert values is not None
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _save(table: pa.Table, url: str) -> str:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
        stream.write_table(table)
    write_scratch(url, memoryview(sink.getvalue()))
    return url


def _common_schema(cuttings: Sequence[_Cutting]) -> pa.Schema:
    """For each column a type that holds the values of all cuttings; text, if there is no other."""
    fields = []
    for alike in zip(*dict.fromkeys(cutting.schema for cutting in cuttings), strict=True):
        schemas = [pa.schema([one]) for one in alike]
        try:
            (common,) = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException:
            common = alike[0].with_type(pa.null())
        fields.append(common.with_type(pa.string()) if common.type == pa.null() else common)
    return pa.schema(fields)


def _slice(tables: list[pa.Table], span: range, first: int) -> pa.Table:
    return pa.concat_tables(tables).slice(span.start - first, len(span))
