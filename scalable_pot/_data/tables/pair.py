"""The unlabeled rows and the known positives: two inputs, one marked table, or a table and ids."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pyarrow.compute as pc

from scalable_pot._data.tables.ids import id_keys
from scalable_pot._data.tables.known import IdList, ids_in, listed_ids
from scalable_pot._data.tables.layout import Layout
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.read import read_table
from scalable_pot._data.tables.readers import is_table
from scalable_pot._data.tables.selection import Names
from scalable_pot._data.tables.sources import Source
from scalable_pot._data.tables.table import Compute, Table
from scalable_pot._errors import InputError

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
        listed := listed_ids(positives, first, second, columns, shared_features)
    ):
        return _look_up(first, listed, partial(read, first, columns), compute)

    theirs = columns
    if first is not None and second is not None and not shared_features:
        columns, theirs = split_columns(columns, [first, second])
    ids = ids_in(second, columns.id_column)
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


def _look_up(
    source: Source, listed: IdList, read: Callable[..., Table], compute: Compute
) -> tuple[Table, Table]:
    keys = id_keys(listed.ids).drop_null().unique()
    table = read(known_ids=keys, marked=True)
    if table.marked is None:
        example = f", such as {keys[-1].as_py()!r}," if len(keys) else ""
        raise InputError(f"none of the known positives' ids{example} is in {source.name}")
    table, marked = _split(table, compute)
    found = id_keys(np.asarray(marked.ids))
    if listed.may_have_header and keys[0] not in found and not keys[0].as_py().isdecimal():
        keys = keys[1:]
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


def _report_known(count: int, *, skipped: bool) -> None:
    if skipped and not count:
        logger.warning("No unlabeled row has the id of a known positive, so none is left out")
    elif skipped:
        logger.info("Leaving out %d unlabeled rows that are known positives", count)
    elif count:
        logger.warning(
            "%d unlabeled rows have the id of a known positive, and will take the labels first; "
            "pass Columns(skip_known=True) to leave them out",
            count,
        )
