"""The unlabeled rows and the known positives: two inputs, one marked table, or a table and ids."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.limits import MAX_POSITIVES, check_limits
from scalable_pot._data.tables.ids import id_keys, join_ids, read_ids
from scalable_pot._data.tables.layout import Layout
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import BadCellError, Part, rows_per_piece
from scalable_pot._data.tables.read import read_table
from scalable_pot._data.tables.selection import Names, Request, select
from scalable_pot._data.tables.sources import Source, is_table
from scalable_pot._data.tables.table import Compute, Table
from scalable_pot._errors import InputError
from scalable_pot._types import Array

logger = logging.getLogger(__name__)


def read_pair(
    unlabeled: Any,
    positives: Any,
    columns: Columns,
    *,
    shared_features: bool,
    workdir: Callable[[], str],
    compute: Compute,
) -> tuple[Table, Table]:
    """Both as tables; an array passes through unread. The positives' ids are in memory."""
    if columns != Columns() and not is_table(unlabeled):
        raise InputError("column settings apply to tables, and unlabeled is an array")
    if (positives is None) != (columns.label_column is not None):
        raise InputError("give either the known positives or a label column that marks them")
    read = partial(read_table, workdir=workdir, compute=compute)
    if positives is None:
        return _split(read(unlabeled, columns, marked=True), compute)

    first = Source(unlabeled, columns, compute) if is_table(unlabeled) else None
    second = Source(positives, columns, compute) if is_table(positives) else None
    if first is not None and (
        listed := _listed_ids(positives, first, second, columns, shared_features)
    ):
        return _look_up(first, *listed, partial(read, first, columns), compute)

    theirs = columns
    if first is not None and second is not None and not shared_features:
        columns, theirs = split_columns(columns, [first, second])
    ids = _ids_in(second, columns.id_column)
    if columns.skip_known and ids is None:
        raise InputError(
            f"Columns(skip_known=True) needs a column {columns.id_column!r} in the positives"
        )
    table, keys = Table(unlabeled, Layout(None)), None if ids is None else id_keys(ids)
    if first is not None:
        table = read(first, columns, known_ids=keys, marked=columns.skip_known)
        _report_known(table.known, skipped=columns.skip_known)
    if second is None:
        return table, Table(positives, Layout(None))
    like = table.layout if shared_features else None
    return table, replace(read(second, theirs, like=like, ids_optional=True), ids=ids)


def split_columns(columns: Columns, sources: Sequence[Source]) -> list[Columns]:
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


def _listed_ids(
    positives: Any, first: Source, second: Source | None, columns: Columns, shared_features: bool
) -> tuple[Array, str | None] | None:
    """If the positives are only ids: those, and a first line that may be one more or a header."""
    if second is None:
        if not _is_flat(positives):
            return None
        if columns.id_column is None:
            raise InputError(
                "positives must have two dimensions, rows and columns; if it is a list of ids, "
                "name their column with Columns(id_column=...)"
            )
        values = list(positives) if isinstance(positives, set | frozenset) else positives
        second = Source(pd.DataFrame({columns.id_column: values}), columns, first.compute)
    if columns.id_column is None:
        return None

    header, features = (
        second.header,
        select(first.header, Request(columns, ids_optional=True)).features,
    )
    names, own = Names.of(header), [column for column in header.columns if not column.on_request]
    if header.named and any(names.all(first.header.columns[at].name) for at in features):
        return None
    is_unmatched = shared_features and first.header.named  # Else other columns are features.
    if header.named and names.all(columns.id_column) and (len(own) <= 1 or is_unmatched):
        return _read_ids(second, columns.id_column), None
    if len(own) != 1 or own[0].length or (not header.named and len(features) == 1):
        return None
    may_be_id = header.named and isinstance(positives, str | os.PathLike)
    return _read_ids(second, own[0].name), own[0].name if may_be_id else None


def _is_flat(values: Any) -> bool:
    if isinstance(values, list | tuple | set | frozenset | range):
        return np.ndim(next(iter(values), [])) == 0
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    return is_arrow or (len(getattr(values, "shape", ())) == 1 and not hasattr(values, "dask"))


def _look_up(
    source: Source, ids: Array, first_line: str | None, read: Callable[..., Table], compute: Compute
) -> tuple[Table, Table]:
    keys = id_keys(ids).drop_null().unique()
    wanted = keys if first_line is None else pa.concat_arrays([keys, pa.array([first_line])])
    table = read(known_ids=wanted, marked=True)
    if table.marked is None:
        example = f", such as {keys[0].as_py()!r}," if len(keys) else ""
        raise InputError(f"none of the known positives' ids{example} is in {source.name}")
    table, marked = _split(table, compute)
    found = id_keys(np.asarray(marked.ids))
    if len(absent := keys.filter(pc.invert(pc.is_in(keys, found)))):
        logger.warning(
            "%d of the %d known positives' ids, such as %r, are not in %s and are left out",
            len(absent),
            len(keys),
            absent[0].as_py(),
            source.name,
        )
    return table, marked


def _split(table: Table, compute: Compute) -> tuple[Table, Table]:
    assert table.marked is not None
    ids = table.marked.ids
    if isinstance(ids, da.Array):
        ids = np.concatenate(compute("Collecting the positives' ids", list(ids.to_delayed())))
    return table, replace(table.marked, ids=ids)


def _ids_in(source: Source | None, name: str | None) -> Array | None:
    if source is None or name is None or not Names.of(source.header).all(str(name)):
        return None
    return _read_ids(source, str(name))


def _read_ids(source: Source, name: str) -> Array:
    parts = source.map("Reading the positives' ids", partial(_part_ids, name=name))
    check_limits(positives=sum(count for count, _ in parts))
    return join_ids([ids for _, pieces in parts for ids in pieces])


def _part_ids(part: Part, _: int, name: str) -> tuple[int, list[Array]]:
    """The number of rows, and their ids as long as they are within the limit."""
    count, pieces = 0, list[Array]()
    if (header := part.header()) is not None:
        at = Names.of(header).one(name, "id_column")
        for batch in part.batches([at], rows_per_piece(1)):
            try:
                pieces.append(read_ids(batch.cells[at]))
            except BadCellError as bad:
                raise InputError(f"{header.origin}, column {name!r}: {bad.problem}") from None
            if (count := count + len(pieces[-1])) > MAX_POSITIVES:
                pieces.clear()
    return count, pieces


def _report_known(count: int, *, skipped: bool) -> None:
    if skipped:
        logger.info("Leaving out %d unlabeled rows that are known positives", count)
    elif count:
        logger.warning(
            "%d unlabeled rows have the id of a known positive, and will take the labels first; "
            "pass Columns(skip_known=True) to leave them out",
            count,
        )
