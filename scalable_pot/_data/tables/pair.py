"""The unlabeled rows and the known positives: two inputs, one marked table, or a table and ids."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.blocking import gather_rows
from scalable_pot._data.limits import MAX_POSITIVES, check_limits
from scalable_pot._data.tables.ids import ids_of, locate, refuse_rounded, stems, warn_of_unknown
from scalable_pot._data.tables.layout import Layout
from scalable_pot._data.tables.read import Reading, StagedTable, Table
from scalable_pot._data.tables.selection import Columns, Names, Request, select
from scalable_pot._data.tables.sources import Source, is_table, read_whole
from scalable_pot._data.tables.staging import POSITIVES
from scalable_pot._errors import InputError, log
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._types import Array, Bools, Ints

_NO_ROWS = np.empty(0, np.int64)
_NEXT_TO_NONE = 0.05


class _IdList(NamedTuple):
    ids: Array
    origin: str
    may_have_header: bool = False


def read_pair(
    unlabeled: Any,
    positives: Any,
    columns: Columns,
    *,
    shared_features: bool,
    workdir: Callable[[], str],
    runner: Runner,
) -> tuple[Table, Table]:
    """Both as tables; an array passes through unread. The positives' ids are in memory."""
    if columns != Columns() and not is_table(unlabeled):
        raise InputError("column settings apply to tables, and unlabeled is an array")
    if (positives is None) != (columns.label_column is not None):
        raise InputError("give either the known positives or a label column that marks them")
    if columns.skip_known and columns.id_column is None:
        raise InputError("Columns(skip_known=True) matches rows by Columns(id_column=...)")
    first = Source(unlabeled, columns, runner) if is_table(unlabeled) else None
    second = Source(positives, columns, runner) if is_table(positives) else None
    if first is None:
        table, like = Table(unlabeled, Layout(None)), Layout(None) if shared_features else None
        if second is None:
            return table, Table(positives, Layout(None))
        known = _stage_positives(second, Request(columns), workdir, is_first=like is None)
        return table, _as_positives(known, known.layout(like), numbered=True)
    if positives is None:
        return _from_marks(Reading.plan(first, Request(columns, marked=True)).stage(workdir))
    if listed := _listed_ids(positives, first, second, shared_features):
        return _from_ids(Reading.plan(first, Request(columns)).stage(workdir), listed)

    has_ids = second and columns.id_column and Names.of(second.header).all(str(columns.id_column))
    if columns.skip_known and not has_ids:
        raise InputError(
            f"Columns(skip_known=True) needs a column {columns.id_column!r} in the positives"
        )
    if second is None:
        rows = Reading.plan(first, Request(columns)).stage(workdir)
        return rows.encoded(rows.layout()), Table(positives, Layout(None))
    return _from_two(first, second, workdir, shared_features)


def _from_two(
    first: Source, second: Source, workdir: Callable[[], str], shared_features: bool
) -> tuple[Table, Table]:
    """The positives are staged first: they are few, so their faults are found at once."""
    if shared_features:
        reading = Reading.plan(first, Request(first.options))
        theirs = replace(reading.request, names=reading.roles.names)
    else:
        ours, theirs = map(Request, _split_columns(first.options, [first, second]))
        reading = Reading.plan(first, ours)
    known = _stage_positives(second, theirs, workdir, is_first=not shared_features)
    rows = reading.stage(workdir)
    rows = _leave_out(rows, _repeats(rows, known))
    layout = _without_unshared(rows.layout(), rows, known) if shared_features else rows.layout()
    known_layout = known.layout(layout if shared_features else None)
    return rows.encoded(layout), _as_positives(known, known_layout, numbered=rows.ids is None)


def _without_unshared(layout: Layout, rows: StagedTable, known: StagedTable) -> Layout:
    """Leave out a category whose levels the two tables spell in different ways.

    That only matters where rare levels share a feature: the positives would seem to be like those.
    """
    for place, theirs in known.tallies.items():
        encoding, ours = layout.encodings[place], rows.tallies[place]
        common = sum(theirs.counts.get(name, 0) for name in encoding.levels) / max(theirs.cells, 1)
        if encoding.rare and encoding.levels and max(common, theirs.overlap(ours)) < _NEXT_TO_NONE:
            log.warning(
                "Column %r is left out: the known positives share next to no level with the "
                "unlabeled rows, which have levels such as %r",
                rows.reading.feature_columns[place],
                encoding.levels[0][:40],
            )
            layout = layout.without_levels(place)
    return layout


def _from_marks(whole: StagedTable) -> tuple[Table, Table]:
    if not len(marked := whole.marked):
        raise InputError(
            f"{whole.reading.source.name} has no known positives; "
            f"mark them with 1 in column {whole.reading.request.options.label_column!r}"
        )
    return _set_apart(
        whole, marked, np.union1d(marked, _repeats(whole, whole.only(marked), marked))
    )


def _from_ids(whole: StagedTable, listed: _IdList) -> tuple[Table, Table]:
    refuse_rounded(listed.ids, listed.origin)
    found = locate(whole.ids, listed.ids, whole.runner, rows=len(whole.values))
    if not len(found.rows):
        example = f", such as {found.unknown[-1][:60]!r}," if found.unknown else ""
        name = whole.reading.source.name
        raise InputError(f"none of the known positives' ids{example} is in {name}")
    check_limits(positives=len(found.rows))
    unknown, top = found.unknown, str(listed.ids[0]).strip()
    if listed.may_have_header and unknown[:1] == [top] and not top.isdecimal():
        unknown = unknown[1:]
    if unknown:
        warn_of_unknown(unknown, len(unknown) + len(set(found.which)), "known positives' ids")
    keeps = whole.reading.request.options.skip_known is False
    return _set_apart(whole, found.rows, _NO_ROWS if keeps else found.rows)


def _set_apart(whole: StagedTable, known: Ints, left_out: Ints) -> tuple[Table, Table]:
    """One table as two."""
    rows = _leave_out(whole, left_out)
    layout = rows.layout()
    positives = _as_positives(whole.only(known), layout, numbered=False)
    if whole.ids is None:
        positives = replace(positives, ids=whole.origin.numbering.in_input(known))
    return rows.encoded(layout), positives


def _leave_out(whole: StagedTable, rows: Ints) -> StagedTable:
    if len(rows) == len(whole.values):
        raise InputError(
            f"{whole.reading.source.name} has no unlabeled rows: every row is a known positive"
        )
    return whole.without(rows)


def _stage_positives(
    source: Source, request: Request, workdir: Callable[[], str], *, is_first: bool
) -> StagedTable:
    reading = Reading.plan(source, replace(request, ids_optional=True), is_first=is_first)
    return reading.stage(workdir, holds_positives=True)


def _as_positives(known: StagedTable, layout: Layout, *, numbered: bool) -> Table:
    """Row numbers stand in for ids only if `numbered`, lest they pass for the other table's ids."""
    table = known.encoded(layout)
    has_ids = table.ids is not None and (numbered or known.ids is not None)
    ids = gather_rows(table.ids, "Reading the positives' ids", known.runner) if has_ids else None
    return replace(table, ids=ids, origin=None)


def _split_columns(columns: Columns, sources: Sequence[Source]) -> list[Columns]:
    """For tables with different features: each one's share of the columns that are named.

    Every name must be in some table. A table that has none of `columns` keeps all of its own.
    """
    tables = [Names.of(source.header) for source in sources]
    shares: list[dict[str, Any]] = [{} for _ in tables]
    for field in "columns", "exclude", "categorical":
        names = getattr(columns, field) or ()
        if absent := [name for name in names if not any(table.all(name) for table in tables)]:
            raise tables[0].absent(absent[0], field)
        for table, share in zip(tables, shares, strict=True):
            share[field] = [name for name in names if table.all(name)]
    return [replace(columns, **{**share, "columns": share["columns"] or None}) for share in shares]


def _repeats(rows: StagedTable, known: StagedTable, marked: Ints = _NO_ROWS) -> Ints:
    """The rows, other than the marked ones, that are known positives and are to be left out."""
    skip_known = rows.reading.request.options.skip_known
    if rows.ids is None or known.ids is None or skip_known is False:
        return _NO_ROWS
    ids = gather_rows(known.ids, "Reading the positives' ids", known.runner)
    if skip_known:
        refuse_rounded(ids, known.reading.source.name)
        found = np.setdiff1d(locate(rows.ids, ids, rows.runner, rows=len(rows.ids)).rows, marked)
        if not len(found) and not len(marked):
            log.warning("No unlabeled row has the id of a known positive, so none is left out")
    else:
        namesakes, found = _copies(rows, known, ids)
        if others := namesakes - len(found):
            log.warning(
                "%d unlabeled rows have the id of a known positive but other values, so they stay; "
                "pass Columns(skip_known=True) to leave them out",
                others,
            )
        found = np.setdiff1d(found, marked)
    if len(found) and skip_known:
        log.info("Leaving out %d unlabeled rows that are known positives", len(found))
    elif len(found):  # Nobody asked for it, and the result is shorter than the table.
        log.warning(
            "Leaving out %d unlabeled rows that have the id and the values of a known positive; "
            "pass Columns(skip_known=False) to keep them",
            len(found),
        )
    return found


def _copies(rows: StagedTable, known: StagedTable, ids: Array) -> tuple[int, Ints]:
    """How many rows have a known positive's id, and those of them that have its values too."""
    assert rows.ids is not None
    assert known.ids is not None
    digests = set[bytes]()
    is_number = np.array([form.kind == "number" for form in rows.reading.request.formats])
    if rows.values.shape[1] == known.values.shape[1]:
        own = known.values.blocks.map(_digests, known.ids.blocks.map(stems), is_number)
        digests.update(known.runner.fold("Matching ids", own))
    wanted = rows.runner.share((stems(ids).drop_null().unique(), digests))
    starts, values = Blocks.of(span.start for span in rows.ids.stripes), rows.values.blocks
    compared = rows.ids.blocks.map(_compare, values.deferred(), starts, wanted, is_number)
    counts, found = zip(*rows.runner.gather("Matching ids", compared), strict=True)
    return sum(counts), np.concatenate(found)


def _compare(
    ids: Array,
    values: Callable[[], Array],
    start: int,
    known: tuple[pa.Array, set[bytes]],
    is_number: Bools,
) -> tuple[int, Ints]:
    (keys, digests), own = known, stems(ids)
    rows = np.flatnonzero(pc.is_in(own, keys, skip_nulls=True).to_numpy(zero_copy_only=False))
    if not len(rows):
        return 0, _NO_ROWS
    are_equal = [one in digests for one in _digests(values()[rows], own.take(rows), is_number)]
    return len(rows), start + rows[are_equal]


def _digests(values: Array, keys: pa.Array, is_number: Bools) -> list[bytes]:
    """Of each row's id and values, to the precision that survives a trip through another tool."""
    with np.errstate(over="ignore"):
        rounded = np.where(is_number, values.astype(np.float32), values.astype(np.float64).round())
    rounded = np.where(np.isnan(rounded), np.inf, rounded + 0.0)  # one kind of gap, and of zero
    return [
        hashlib.blake2b(row.tobytes() + str(key).encode(), digest_size=12).digest()
        for row, key in zip(rounded, keys.to_pylist(), strict=True)
    ]


def _listed_ids(
    positives: Any, first: Source, second: Source | None, shared_features: bool
) -> _IdList | None:
    """The positives' ids, if they have none of the features."""
    columns = first.options
    if second is None and _is_flat(positives):
        second = Source(_frame_of_ids(positives, columns.id_column), columns, first.runner)
    if second is None or columns.id_column is None:
        return None
    if second.format == "CSV" and second.first_header is None:  # All is on one line.
        return _ids_in_lines(second)

    header, names = second.header, Names.of(second.header)
    own = [column for column in header.columns if not column.on_request]
    features = select(first.header, Request(columns, ids_optional=True)).features
    is_single = len(own) <= 1 and not any(column.length for column in own)
    if not header.named:
        if is_single:
            return None if len(features) == 1 else _ids_in_lines(second)
        if not shared_features or names.all(columns.id_column):
            return None
        return _ids_in_one_row(second, len(features))
    if any(names.all(first.header.columns[at].name) for at in features):
        return None
    # Without names to match, or for "gromov", any further column is a feature.
    matches_names = first.header.named and shared_features
    if names.all(columns.id_column) and (is_single or matches_names):
        if not is_single:
            log.warning(
                "%s has none of the features, so all its ids count as known positives, "
                "whatever its other columns say",
                second.name,
            )
        return _ids_in_column(second, columns.id_column)
    if is_single and own and (second.format != "CSV" or header.columns[0].on_request):
        return _ids_in_column(second, own[0].name)
    may_be_names = matches_names and header.delimiter == " "  # such as "Ann Lee"
    return _ids_in_lines(second) if is_single or may_be_names else None


def _ids_in_column(source: Source, name: str) -> _IdList:
    batches = read_whole(source, [name], POSITIVES, MAX_POSITIVES)
    return _IdList(ids_of((batch[0] for batch in batches), source.name), source.name)


def _ids_in_lines(source: Source) -> _IdList:
    """An id in each line of a text file, or all of them in its only line."""
    lines = Source(source.files, replace(source.options, header=0, delimiter=","), source.runner)
    ids = _ids_in_column(lines, "1").ids
    return _IdList(ids if len(ids) > 1 else _only_line(lines), source.name, may_have_header=True)


def _ids_in_one_row(source: Source, features: int) -> _IdList | None:
    """The cells of a file without a header, if they are one row of whole numbers."""
    rows = sum(map(len, read_whole(source, [0], POSITIVES, MAX_POSITIVES)))
    if rows > 1 or not all(map(str.isdecimal, cells := _only_line(source))):
        return None
    if len(cells) == features:
        raise InputError(
            f"the one line of {source.name} could be {features} ids or the features of one row; "
            "put each id on a line of its own, or add a header"
        )
    return _IdList(cells, source.name)


def _only_line(source: Source) -> Array:
    """The cells of a text file's first row, also out of a list as Python or JSON writes it."""
    names = [column.name for column in source.header.columns if not column.on_request]
    (row,) = read_whole(source, names, POSITIVES, MAX_POSITIVES)
    cells = re.split("[,;\t|]", ",".join(row.to_pylist()[0].values()))
    if len(cells) == 1 and all(re.search(r"\d", word) for word in cells[0].split()):
        cells = cells[0].split()  # as opposed to a name, such as "Ann Lee"
    is_list = cells and cells[0].startswith("[")
    return np.array([cell.strip(" []'\"" if is_list else None) for cell in cells], object)


def _frame_of_ids(ids: Any, name: str | None) -> Any:
    if name is None:
        raise InputError(
            "positives must have two dimensions, rows and columns; if it is a list of ids, "
            "name their column with Columns(id_column=...)"
        )
    import pandas as pd  # It is slow to import.

    frame = pd.DataFrame({name: list(ids) if isinstance(ids, set | frozenset) else ids})
    if len(frame) > 2 and frame[name].isin([0, 1, -1]).all():
        raise InputError(
            "positives holds a mark for each row; pass the ids of the marked rows, or put the "
            "marks in the table and name them with Columns(label_column=...)"
        )
    return frame


def _is_flat(values: Any) -> bool:
    if isinstance(values, list | tuple | set | frozenset | range):
        first: object = next(iter(values), [])
        return isinstance(first, str) or not hasattr(first, "__len__")
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    return is_arrow or (len(getattr(values, "shape", ())) == 1 and not hasattr(values, "dask"))
