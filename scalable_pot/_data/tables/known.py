"""The ids of the known positives: beside their features, or in their place."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from scalable_pot._data.limits import MAX_POSITIVES, check_limits
from scalable_pot._data.tables.ids import join_ids, read_ids
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import BadCellError, Part, rows_per_piece
from scalable_pot._data.tables.selection import Names, Request, select
from scalable_pot._data.tables.sources import Source
from scalable_pot._errors import InputError
from scalable_pot._types import Array

logger = logging.getLogger(__name__)


class IdList(NamedTuple):
    ids: Array
    may_have_header: bool


def listed_ids(
    positives: Any, first: Source, second: Source | None, columns: Columns, shared_features: bool
) -> IdList | None:
    """The positives' ids, if they have none of the features."""
    if second is None and _is_flat(positives):
        if columns.id_column is None:
            raise InputError(
                "positives must have two dimensions, rows and columns; if it is a list of ids, "
                "name their column with Columns(id_column=...)"
            )
        import pandas as pd  # It is slow to import.

        values = list(positives) if isinstance(positives, set | frozenset) else positives
        frame = pd.DataFrame({columns.id_column: values})
        if len(frame) > 2 and frame[columns.id_column].isin([0, 1, -1]).all():
            raise InputError(
                "positives holds a mark for each row; pass the ids of the marked rows, or put the "
                "marks in the table and name them with Columns(label_column=...)"
            )
        second = Source(frame, columns, first.compute)
    if second is None or columns.id_column is None:
        return None

    if second.first_header is not None or not second.is_text:  # One line may be one id.
        header, names = second.header, Names.of(second.header)
        own = [column for column in header.columns if not column.on_request]
        features = select(first.header, Request(columns, ids_optional=True)).features
        is_single = len(own) <= 1 and not any(column.length for column in own)
        # Without names to match, or for "gromov", any further column is a feature.
        matches_names = header.named and first.header.named and shared_features
        if not header.named:
            if not is_single or len(features) == 1:
                return None
        elif any(names.all(first.header.columns[at].name) for at in features):
            return None
        elif names.all(columns.id_column) and (is_single or matches_names):
            if not is_single:
                logger.warning(
                    "%s has none of the features, so all its ids count as known positives, "
                    "whatever its other columns say",
                    second.name,
                )
            return IdList(_read_ids(second, columns.id_column), False)
        elif is_single and own and not second.is_text:
            return IdList(_read_ids(second, own[0].name), False)
        elif not (is_single or (matches_names and header.delimiter == " ")):
            return None
    lines = Source(positives, replace(columns, header=0, delimiter=","), first.compute)
    return IdList(_read_ids(lines, "1"), True)


def _is_flat(values: Any) -> bool:
    if isinstance(values, list | tuple | set | frozenset | range):
        first: object = next(iter(values), [])
        return isinstance(first, str) or not hasattr(first, "__len__")
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    return is_arrow or (len(getattr(values, "shape", ())) == 1 and not hasattr(values, "dask"))


def ids_in(source: Source | None, name: str | None) -> Array | None:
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
