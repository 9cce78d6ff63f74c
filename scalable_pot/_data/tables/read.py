"""Reading a whole table: find its formats, stage its parts, fit its layout, encode it lazily."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

import pyarrow as pa
from dask.base import tokenize

from scalable_pot._data.blocking import block_rows
from scalable_pot._data.limits import check_limits
from scalable_pot._data.tables.cells import refuse
from scalable_pot._data.tables.fitting import fit_layout
from scalable_pot._data.tables.formats import declared_categories, infer_formats, match_formats
from scalable_pot._data.tables.layout import Encoding, Layout
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Header
from scalable_pot._data.tables.pieces import Joined
from scalable_pot._data.tables.selection import Request, Roles, select
from scalable_pot._data.tables.sources import Source
from scalable_pot._data.tables.staging import Staged, Stager, objections
from scalable_pot._data.tables.table import Compute, Table
from scalable_pot._errors import InputError
from scalable_pot._stores.folder import Folder
from scalable_pot._version import __version__

logger = logging.getLogger(__name__)

_ID_NAME = re.compile(r"(?i:^(index|row[ _]?(number)?)$|(^|[ _.])id$)|[a-z]I[Dd]$")


def read_table(
    source: object,
    columns: Columns,
    *,
    workdir: Callable[[], str],
    compute: Compute,
    like: Layout | None = None,
    ids_optional: bool = False,
    marked: bool = False,
    known_ids: pa.Array | None = None,
) -> Table:
    """Read a table, with the features and the encoding of an earlier one if `like` is given.

    With `ids_optional`, the table may lack the id column and some of those that `columns` names.
    With `marked`, known positives are set apart: by `known_ids`, or else by the label column.
    """
    source = source if isinstance(source, Source) else Source(source, columns, compute)
    by_label = marked and known_ids is None
    names = None if like is None else like.names
    request = Request(columns, names, marked=by_label, ids_optional=ids_optional)
    selection = select(source.header, request)
    _warn_about_columns(source.header, selection, request)
    request = _complete(request, source, selection, like)

    doubted = frozenset[int]()
    if like is None:
        doubted = frozenset(range(len(request.formats)))
        doubted -= declared_categories(source, selection, request)
    prefix = None
    if not source.is_in_memory:
        Folder.at(folder := workdir()).create()
        known = None if known_ids is None else known_ids.to_pylist()
        prefix = f"{folder}/{tokenize(__version__, source.name, repr((request, marked, known)))}"
    stager = Stager(selection, request, doubted, known_ids, marked, prefix)
    whole = _merge(source.map("Reading the table", stager), by_position=selection.id is None)
    _warn_about_encoding(source, whole)
    refuse(objections(whole.tallies, doubted, source.header, selection) | whole.faults)
    _check_counts(source, request, whole)

    layout = _layout(whole, selection, request, like, compute)
    id_name = "row" if selection.id is None else source.header.columns[selection.id].name
    table = _table(whole, "features", "ids", layout, id_name)
    if whole.pieces["positives"]:
        table = replace(table, marked=_table(whole, "positives", "positive_ids", layout, id_name))
    return replace(table, known=whole.known)


def _complete(request: Request, source: Source, first: Roles, like: Layout | None) -> Request:
    """The request for every part, which must have what the first one has, in whatever order."""
    request = replace(request, names=first.names or request.names, ids_optional=first.id is None)
    missing, width = request.options.missing, len(first.order)
    if like is None:
        formats = infer_formats(source, first, request)
    elif like.fill is None or len(like.fill) == width:
        formats = match_formats(source, first, request, like.encodings or (Encoding(),) * width)
    else:
        raise InputError(
            f"{source.header.origin} has {width} feature columns, "
            f"but the other data has {len(like.fill)}"
        )
    is_mixed = any(form.kind != "number" for form in formats)
    allow_empty = missing != "error" if is_mixed else missing in ("mean", "indicate")
    allow_empty |= like is not None and like.fill is not None and not is_mixed
    return replace(request, formats=formats, allow_empty=allow_empty)


def _merge(parts: list[Staged], *, by_position: bool) -> Staged:
    whole = Staged()
    for part, start in zip(parts, accumulate((p.rows for p in parts), initial=0), strict=False):
        for role, pieces in part.pieces.items():
            if by_position and start and role.endswith("ids"):
                pieces = [replace(piece, shift=start) for piece in pieces]
            whole.pieces[role] += pieces
        for place, tally in part.tallies.items():
            whole.tallies[place] = whole.tallies[place] + tally if place in whole.tallies else tally
        whole.known += part.known
        whole.faults |= {
            name: fault for name, fault in part.faults.items() if name not in whole.faults
        }
        whole.assumed_encoding = whole.assumed_encoding or part.assumed_encoding
    return whole


def _layout(
    whole: Staged, selection: Roles, request: Request, like: Layout | None, compute: Compute
) -> Layout:
    if like is not None and like.fill is not None:
        return like
    if not request.allow_empty and all(form.kind == "number" for form in request.formats):
        return Layout(selection.names)
    # A later table gets no features of its own.
    indicate = like is None and request.options.missing in (None, "indicate")
    rows, formats = Joined(whole.pieces["features"]), request.formats
    return fit_layout(
        rows, selection.names, formats, whole.tallies, indicate=indicate, compute=compute
    )


def _table(whole: Staged, role: str, id_role: str, layout: Layout, id_name: str) -> Table:
    """In the blocks that the solvers use, so that no pass has to cut them anew."""
    rows = Joined(whole.pieces[role])
    length, width = rows.shape[0], layout.width(rows.shape[1])
    check_limits(columns=width)
    size = block_rows(length, width)
    ids = Joined(whole.pieces[id_role]).array(size) if whole.pieces[id_role] else None
    return Table(rows.array(size, layout.encode), layout, ids, id_name)


def _warn_about_columns(header: Header, selection: Roles, request: Request) -> None:
    if selection.ignored:
        extra = ", ".join(map(repr, selection.ignored[:8]))
        logger.warning(
            "%s has columns that the other data lacks; ignoring %s", header.origin, extra
        )
    if request.names is None and request.options.columns is None:
        for name in filter(_ID_NAME.search, selection.names or ()):
            if name not in request.options.categorical:
                logger.warning(
                    "%s: column %r counts as a feature; if it names rows, pass it to "
                    "Columns(id_column=...)",
                    header.origin,
                    name,
                )


def _warn_about_encoding(source: Source, whole: Staged) -> None:
    if whole.assumed_encoding:
        logger.warning(
            "%s is not Unicode and is read as %s; if that is wrong, pass Columns(encoding=...)",
            source.name,
            whole.assumed_encoding,
        )


def _check_counts(source: Source, request: Request, whole: Staged) -> None:
    positives, label = sum(map(len, whole.pieces["positives"])), request.options.label_column
    check_limits(positives=positives)
    if request.marked and not positives:
        raise InputError(
            f"{source.name} has no known positives; mark them with 1 in column {label!r}"
        )
    if not whole.pieces["features"]:
        raise InputError(
            f"{source.name} has no {'unlabeled rows' if positives else 'rows of data'}"
        )
