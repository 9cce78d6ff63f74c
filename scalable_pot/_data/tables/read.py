"""Reading one table: plan how, stage its rows, fit a layout to them, and encode them lazily."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise

import dask.array as da
import numpy as np
from dask.base import tokenize

from scalable_pot._data.blocking import block_rows, spans_of, split, without_rows
from scalable_pot._data.limits import check_limits
from scalable_pot._data.matrices import BlockedArray, Matrix
from scalable_pot._data.tables.files import checksums
from scalable_pot._data.tables.formats import declared_categories, infer_formats, match_formats
from scalable_pot._data.tables.layout import Encoding, Layout, column_name, fit_layout
from scalable_pot._data.tables.levels import MANY_VALUES, Tally
from scalable_pot._data.tables.origin import Numbering, Origin
from scalable_pot._data.tables.part import Format
from scalable_pot._data.tables.selection import (
    ID_NAME,
    Columns,
    Request,
    Roles,
    name_key,
    select,
    with_format_of,
)
from scalable_pot._data.tables.sources import TEXT_READERS, Source
from scalable_pot._data.tables.staging import Staged, Stager, joined, refuse
from scalable_pot._errors import InputError, log
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._stores.folder import Folder
from scalable_pot._types import Array, Ints
from scalable_pot._version import __version__


@dataclass(frozen=True)
class Table:
    """Finite features in input order, and what identifies their rows and columns.

    A table's arrays are in memory if the input is, and are otherwise read from the scratch folder.
    """

    features: Matrix
    layout: Layout
    ids: Array | da.Array | BlockedArray | None = None  # int64 or str; None for 0, 1, 2 and so on.
    id_name: str = "row"
    origin: Origin | None = None  # None for an array.


def read_table(
    source: object,
    columns: Columns,
    *,
    workdir: Callable[[], str],
    runner: Runner,
    like: Layout | None = None,
    earlier: Origin | None = None,
    ids_optional: bool = False,
) -> Table:
    """Read a table, with the features and the encoding of an earlier one if `like` is given.

    `earlier` is where that one came from. Its other columns are no surprise here, and what the
    user said of its format serves where this table cannot be read without.
    With `ids_optional`, the table may lack the id column and some of those that `columns` names.
    """
    request = Request(columns, ids_optional=ids_optional)
    if like is not None:
        width = 0 if like.fill is None else len(like.fill)
        formats = like.encodings or (Format(),) * width
        request = replace(request, names=like.names, formats=formats, allow_empty=bool(width))
    hinted = columns if earlier is None else with_format_of(columns, earlier.options)

    def stage(options: Columns) -> StagedTable:
        table = Source(source, options, runner)
        if table.header.assumed_encoding and hinted.encoding:
            table = Source(source, options := replace(options, encoding=hinted.encoding), runner)
        own, expected = replace(request, options=options), earlier.columns if earlier else ()
        return Reading.plan(table, own, is_first=like is None, expected=expected).stage(workdir)

    try:
        staged = stage(columns)
    except InputError as error:
        if hinted == columns:
            raise
        try:
            staged = stage(hinted)
        except InputError:
            raise error from None
    return staged.encoded(staged.layout(like))


@dataclass(frozen=True)
class Reading:
    """How a table is to be read, as its first rows suggest."""

    source: Source
    roles: Roles
    request: Request  # For every part, which must have what the first one has, in whatever order.
    doubted: frozenset[int]  # The places of the categories that may turn out to be ids.

    @staticmethod
    def plan(
        source: Source, request: Request, *, is_first: bool = True, expected: Sequence[str] = ()
    ) -> "Reading":
        """The request for a later table has the first one's names and formats.

        It allows empty cells if the first table has means to fill them with. Columns that are
        no features of the first table draw a warning, unless they are `expected`.
        """
        roles, earlier = select(source.header, request), request.formats
        _warn_about_columns(source, roles, request, expected)
        width, missing = len(roles.order), request.options.missing
        request = replace(request, names=roles.names or request.names, formats=())
        request = replace(request, ids_optional=roles.id is None)
        doubted = set[int]()
        if is_first:
            formats = infer_formats(source, roles, request)
            doubted = set(range(width)) - declared_categories(source, roles, request)
        elif len(earlier) in (0, width):
            formats = match_formats(source, roles, request, earlier or (Format(),) * width)
        else:
            raise InputError(
                f"{source.header.origin} has {width} feature columns, "
                f"but the other data has {len(earlier)}"
            )
        if any(form.kind != "number" for form in formats):
            allow_empty = missing != "error"
        else:
            allow_empty = request.allow_empty or missing in ("mean", "indicate")
        request = replace(request, formats=formats, allow_empty=allow_empty, is_later=not is_first)
        return Reading(source, roles, request, frozenset(doubted))

    def stage(self, workdir: Callable[[], str], *, holds_positives: bool = False) -> "StagedTable":
        """Where there are known positives, parts come in waves, so too many are refused early."""
        source = self.source
        sums = [] if holds_positives else checksums(source.files, source.runner)
        stager = Stager(self.roles, self.request, self.doubted, holds_positives)
        if not source.is_in_memory:
            Folder.at(folder := workdir()).create()
            name = tokenize(__version__, source.name, repr(self.request), holds_positives)
            of_text = sums if source.format in TEXT_READERS else ()  # Only text is slow to read.
            stager = replace(stager, folder=folder, name=name, checksums=of_text)

        whole, parts = Staged(), list[Staged]()
        at_once = len(source)
        if holds_positives or self.request.marked:
            at_once = source.runner.threads if self.request.marked else 1
        for numbers in source.waves(at_once):
            for part in source.map("Reading the table", stager, numbers):
                parts.append(part)
                whole.extend(part)
            stager.check_counts(whole, source.name)
        if whole.assumed_encoding:
            log.warning(
                "%s is not Unicode and is read as %s; if that is wrong, pass Columns(encoding=...)",
                source.name,
                whole.assumed_encoding,
            )
        refuse(stager.objections(whole.tallies, source.header, self.roles) | whole.faults)
        if not whole.rows:
            raise InputError(f"{source.name} has no rows of data")

        return StagedTable(
            self,
            joined(whole.values),
            joined(whole.ids) if whole.ids else None,
            whole.tallies,
            np.array(whole.marked, np.int64),
            Origin.of(source, stager, parts, sums, whole.skipped),
        )

    @cached_property
    def feature_columns(self) -> list[str]:
        """For each feature, before it is encoded, the column that holds it."""
        columns = [self.source.header.columns[at] for at in self.roles.features]
        names = [column.name for column in columns for _ in range(column.length or 1)]
        return [names[feature] for feature in self.roles.order]


@dataclass(frozen=True)
class StagedTable:
    """Rows before their encoding: numbers, seconds and the codes of levels, with NaN for gaps."""

    reading: Reading
    values: BlockedArray
    ids: BlockedArray | None  # In the same stripes, until rows are left out.
    tallies: dict[int, Tally]  # Of all rows that were read.
    marked: Ints  # Those of them that the label column marks.
    origin: Origin

    @property
    def runner(self) -> Runner:
        return self.reading.source.runner

    def only(self, rows: Ints) -> "StagedTable":
        """These rows, which ascend."""
        ids = None if self.ids is None else _only(self.ids, rows)
        return replace(self, values=_only(self.values, rows), ids=ids)

    def without(self, rows: Ints) -> "StagedTable":
        """All but these rows, which ascend."""
        if not len(rows):
            return self
        values, origin = without_rows(self.values, rows, self.runner), self.origin.without(rows)
        ids = None if self.ids is None else without_rows(self.ids, rows, self.runner)
        return replace(self, values=values, ids=ids, origin=origin)

    def layout(self, like: Layout | None = None) -> Layout:
        """A layout for these rows. A later table takes the first one's, if that can fill gaps."""
        request, names = self.reading.request, self.reading.roles.names
        if like is not None and like.fill is not None:
            self.compare_levels(like)
            return like
        if not request.allow_empty and all(form.kind == "number" for form in request.formats):
            return Layout.of(names, None, [*map(cache(Encoding.of), request.formats)])
        indicate = like is None and request.options.missing in (None, "indicate")
        layout = fit_layout(
            self.values, names, request.formats, self.tallies, self.runner, indicate=indicate
        )
        self._check_levels(layout)
        return layout

    def encoded(self, layout: Layout) -> Table:
        """In the blocks that the solvers use, so that no pass has to cut them anew."""
        reading, n, width = self.reading, len(self.values), layout.width(self.values.shape[1])
        check_limits(columns=width)
        spans = spans_of(n, block_rows(n, width))
        blocks = split(self.values, spans, self.runner).map(layout.encode)
        features = self._placed(BlockedArray((n, width), self.values.dtype, spans, blocks))

        ids, numbering = self.ids, self.origin.numbering
        if ids is None and not numbering.counts_up(n):
            numbers = Blocks.of(spans).map(_row_numbers, self.runner.share(numbering))
            ids = BlockedArray((n,), np.dtype(np.int64), spans, numbers)
        at, columns = reading.roles.id, reading.feature_columns
        if layout.names is not None:  # which counts a vector as one column
            columns = [*dict(zip(map(column_name, layout.names), columns, strict=True)).values()]
        return Table(
            features,
            layout,
            None if ids is None else self._placed(ids),
            "row" if at is None else reading.source.header.columns[at].name,
            replace(self.origin, feature_columns=tuple(columns)),
        )

    def compare_levels(self, earlier: Layout) -> None:
        """Point out levels that seem to be spelled in another way, as "M" for "male"."""
        for place, tally in self.tallies.items():
            encoding, counts = earlier.encodings[place], Counter(tally.counts)
            new = Counter({name: n for name, n in counts.items() if name not in encoding.levels})
            if encoding.rare:  # Then the stored levels are not all that the other data had.
                is_odd = new.total() == counts.total() > MANY_VALUES
            else:
                is_odd = 4 * new.total() > counts.total()
            if is_odd and encoding.levels:
                log.warning(
                    "%s, column %r: %.0f %% of the cells hold a level such as %r, "
                    "where the other data has %s",
                    self.reading.source.header.origin,
                    self.reading.feature_columns[place],
                    100 * new.total() / counts.total(),
                    new.most_common(1)[0][0][:40],
                    ", ".join(repr(level[:40]) for level in encoding.levels[:4]),
                )

    def _check_levels(self, layout: Layout) -> None:
        """A category with no common level is the same feature in every row."""
        for place, encoding in enumerate(layout.encodings):
            if not encoding.rare or encoding.levels:
                continue
            name = self.reading.feature_columns[place]
            where = f"{self.reading.source.header.origin}, column {name!r}"
            if place not in self.reading.doubted:
                raise InputError(
                    f"{where}: no level is common enough to be a feature, so it cannot serve as "
                    "a category; group its levels, or name it with Columns(exclude=...)"
                )
            log.warning("%s: no level is common enough to be a feature, so none is used", where)

    def _placed(self, array: BlockedArray) -> Array | BlockedArray:
        """In memory if the input is, where blocks would travel with the tasks of every pass."""
        if not self.reading.source.is_in_memory:
            return array
        whole = np.empty(array.shape, array.dtype)
        targets = Blocks.of(whole[rows.start : rows.stop] for rows in array.stripes)
        self.runner.run("Encoding", targets.map(np.copyto, array.blocks))
        return whole


def _only(array: BlockedArray, rows: Ints) -> BlockedArray:
    """Blocks that hold none of these rows are not read."""
    starts = np.array([stripe.start for stripe in array.stripes])
    blocks, firsts = np.unique(starts.searchsorted(rows, "right") - 1, return_index=True)
    stripes = [range(*ends) for ends in pairwise([*firsts.tolist(), len(rows)])]
    offsets = (rows[own] - starts[block] for block, own in zip(blocks, stripes, strict=True))
    taken = array.blocks.pick(blocks.tolist()).map(np.take, Blocks.of(offsets), 0)
    return BlockedArray((len(rows), *array.shape[1:]), array.dtype, stripes, taken)


def _row_numbers(span: range, numbering: Numbering) -> Ints:
    return numbering.in_input(np.arange(span.start, span.stop))


def _warn_about_columns(
    source: Source, roles: Roles, request: Request, expected: Sequence[str]
) -> None:
    origin, options, usual = source.header.origin, request.options, {*map(name_key, expected)}
    if ignored := [name for name in roles.ignored if name_key(name) not in usual]:
        extra = ", ".join(map(repr, ignored[:8]))
        log.warning("%s has columns that the other data lacks; ignoring %s", origin, extra)
    if request.names is None and options.columns is None:
        for name in filter(ID_NAME.search, roles.names or ()):
            if name not in options.categorical:
                log.warning(
                    "%s: column %r counts as a feature; if it names rows, pass it to "
                    "Columns(id_column=...)",
                    origin,
                    name,
                )
