"""Reading a whole table: in this process if it is in memory, else staged by the workers."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.delayed import Delayed, delayed

from scalable_pot._data.limits import check_limits
from scalable_pot._data.tables import sources, staging
from scalable_pot._data.tables.cells import read_pieces
from scalable_pot._data.tables.missing import column_means, fill_block, fill_features
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Header, Part
from scalable_pot._data.tables.selection import Names, Request, Selection, select
from scalable_pot._data.tables.table import Compute, Layout, Table
from scalable_pot._errors import InputError
from scalable_pot._types import Array
from scalable_pot._version import __version__

logger = logging.getLogger(__name__)

_ID_NAME = re.compile(r"(?i)^(index|row)$|(^|[ _])id$")


@dataclass(frozen=True)
class _Rows:
    features: Array | da.Array
    ids: Array | da.Array | None
    positives: Array


def read_table(
    source: object,
    columns: Columns,
    *,
    workdir: Callable[[], str],
    compute: Compute,
    like: Layout | None = None,
    ids_optional: bool = False,
) -> Table:
    """Read a table, with the features and the means of an earlier one if `like` is given.

    With `ids_optional`, the table may lack the id column and some of those that `columns` names.
    """
    like = like or Layout(None)
    request = Request(
        columns,
        None if like.names is None else tuple(like.names),
        ids_optional=ids_optional,
        allow_empty=columns.missing == "mean" or like.fill is not None,
    )
    return _read(source, request, like.fill, workdir, compute)[0]


def read_marked_table(
    source: object, columns: Columns, *, workdir: Callable[[], str], compute: Compute
) -> tuple[Table, Array]:
    """Split a table by its label column into the unlabeled rows and the known positives."""
    if columns.label_column is None:
        raise InputError("a single table needs --label-column to mark its known positives")
    request = Request(columns, marked=True, allow_empty=columns.missing == "mean")
    return _read(source, request, None, workdir, compute)


def split_columns(columns: Columns, tables: Sequence[object], *, compute: Compute) -> list[Columns]:
    """For tables with different features: each one's share of `columns` and `exclude`.

    Every name must be in some table. A table that has none of `columns` keeps all of its own.
    """
    found = [Names.of(_first_header(table, columns, compute)) for table in tables]
    for flag, names in ("--columns", columns.columns or ()), ("--exclude", columns.exclude):
        for name in names:
            if not any(table.all(name) for table in found):
                raise found[0].absent(name, flag)
    return [
        replace(
            columns,
            columns=[name for name in columns.columns or () if table.all(name)] or None,
            exclude=[name for name in columns.exclude if table.all(name)],
        )
        for table in found
    ]


def _read(
    source: object,
    request: Request,
    fill: Array | None,
    workdir: Callable[[], str],
    compute: Compute,
) -> tuple[Table, Array]:
    header = _first_header(source, request.options, compute)
    selection = select(header, request)
    _warn_about_columns(header, selection, request)
    if fill is not None and len(fill) != len(selection.order):
        raise InputError(
            f"{header.origin} has {len(selection.order)} feature columns, "
            f"but the other data has {len(fill)}"
        )
    if sources.is_in_memory(source):
        rows = _load(source, header, selection, request)
    else:
        rows = _stage(source, selection, request, workdir(), compute)
    features, positives = rows.features, rows.positives
    if request.allow_empty:
        fill = column_means(features, selection.names, compute) if fill is None else np.array(fill)
        features, positives = fill_features(features, fill), fill_block(positives, fill)
    id_name = "row" if selection.id is None else header.columns[selection.id].name
    return Table(features, selection.names, rows.ids, id_name, fill), positives


def _warn_about_columns(header: Header, selection: Selection, request: Request) -> None:
    if selection.ignored:
        extra = ", ".join(map(repr, selection.ignored[:8]))
        logger.warning(
            "%s has columns that the other data lacks; ignoring %s", header.origin, extra
        )
    if request.names is None and request.options.columns is None:
        for name in filter(_ID_NAME.search, selection.names or ()):
            logger.warning(
                "%s: column %r counts as a feature; if it names rows, pass it to --id-column",
                header.origin,
                name,
            )


def _first_header(source: object, options: Columns, compute: Compute) -> Header:
    """The header of the first part that has rows."""
    if sources.is_in_memory(source):
        headers = iter([sources.memory_part(source).header()])
    else:
        tasks = (delayed(_header)(part) for part in sources.lazy_parts(source, options))
        headers = (compute("Reading the header", [task])[0] for task in tasks)
    if (header := next(filter(None, headers), None)) is None:
        raise InputError(f"{sources.source_name(source)} has no rows of data")
    return header


def _header(part: Part) -> Header | None:
    return part.header()


def _load(source: object, header: Header, selection: Selection, request: Request) -> _Rows:
    pieces = list(read_pieces(sources.memory_part(source), header, selection, request))
    features = np.concatenate([piece.features for piece in pieces])
    positives = np.concatenate([piece.positives for piece in pieces])
    _check_counts(source, request, len(features), len(positives))
    if not (ids := [piece.ids for piece in pieces if piece.ids is not None]):
        return _Rows(features, None, positives)
    dtype = np.result_type(*{piece.dtype for piece in ids})
    return _Rows(features, np.concatenate([staging.as_dtype(i, dtype) for i in ids]), positives)


def _stage(
    source: object, first: Selection, request: Request, workdir: str, compute: Compute
) -> _Rows:
    # Later parts must have what the first one has, in whatever order.
    request = replace(request, names=first.names or request.names, ids_optional=first.id is None)
    folder = f"{workdir.rstrip('/')}/table-{tokenize(__version__, repr(request))}"
    stage = delayed(_PartStager(folder, first, request), traverse=False)
    tasks: list[Delayed] = [stage(part) for part in sources.lazy_parts(source, request.options)]
    parts: list[staging.StagedPart] = compute("Reading the table", tasks)
    unlabeled = [stored for part in parts for stored in part.features]
    marked = [stored for part in parts for stored in part.positives]
    _check_counts(source, request, sum(s.rows for s in unlabeled), sum(s.rows for s in marked))

    features = staging.lazy_features(unlabeled, len(first.order))
    ids = None if first.id is None else staging.lazy_ids(parts)
    if not request.marked:
        return _Rows(features, ids, np.empty((0, len(first.order)), features.dtype))
    blocks = staging.lazy_features(marked, len(first.order)).to_delayed().ravel()
    positives = np.concatenate(compute("Collecting the positives", list(blocks)))
    return _Rows(features, staging.lazy_positions(parts) if ids is None else ids, positives)


@dataclass(frozen=True)
class _PartStager:
    folder: str
    first: Selection
    request: Request

    def __call__(self, part: Part) -> staging.StagedPart:
        url = f"{self.folder}/part-{tokenize(part.version)}"
        if (staged := staging.find_part(url)) is not None:
            return staged
        if (header := part.header()) is None:
            return staging.StagedPart([], [], [])
        selection = select(header, self.request)
        if _outline(selection) != _outline(self.first):
            raise InputError(
                f"{header.origin} does not have the same columns as the start of the table; "
                "choose those that all parts share with --columns"
            )
        return staging.write_part(url, read_pieces(part, header, selection, self.request))


def _outline(selection: Selection) -> tuple[int, int, bool]:
    return len(selection.order), len(selection.ignored), selection.id is None


def _check_counts(source: object, request: Request, unlabeled: int, positives: int) -> None:
    check_limits(positives=positives)
    name, label = sources.source_name(source), request.options.label_column
    if request.marked and not positives:
        raise InputError(f"{name} has no known positives; mark them with 1 in column {label!r}")
    if not unlabeled:
        raise InputError(f"{name} has no {'unlabeled rows' if positives else 'rows of data'}")
