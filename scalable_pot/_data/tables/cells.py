"""Turning Arrow batches into features, ids and marks, or saying which cell is at fault."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.numerals import EMPTY_WORDS, BadCellError, Numerals
from scalable_pot._data.tables.part import Batch, Header, Part, is_list, rows_per_piece
from scalable_pot._data.tables.selection import Request, Selection
from scalable_pot._errors import InputError
from scalable_pot._types import Array, Bools

_POSITIVE = r"^(\+?1([.,]0*)?|true|yes)$"
_UNLABELED = r"^((-?0|[-\x{2212}]1)([.,]0*)?|false|no)$"


@dataclass(frozen=True)
class Piece:
    """Consecutive rows. Empty feature cells are NaN."""

    features: Array
    ids: Array | None  # In a marked table with no id column, positions within the part.
    positives: Array  # The marked rows, which `features` and `ids` leave out.


def read_pieces(
    part: Part, header: Header, selection: Selection, request: Request
) -> Iterator[Piece]:
    reader = _Reader(header, selection, request)
    start = 0
    for batch in part.batches(selection.positions, rows_per_piece(len(selection.order))):
        features = reader.features(batch)
        ids = None if selection.id is None else reader.ids(batch, selection.id)
        if selection.label is None:
            yield Piece(features, ids, features[:0])
        else:
            marked = reader.marks(batch, selection.label)
            ids = start + np.arange(len(marked), dtype=np.int64) if ids is None else ids
            yield Piece(features[~marked], ids[~marked], features[marked])
        start += len(features)


class _Reader:
    def __init__(self, header: Header, selection: Selection, request: Request) -> None:
        self._header, self._selection, self._request = header, selection, request
        decimal = request.options.decimal
        usual = "," if header.delimiter == ";" else "."
        self._numerals = Numerals(decimal, usual, grouped=decimal is not None)

    def features(self, batch: Batch) -> Array:
        cells = {at: _decoded(batch.cells[at]) for at in self._selection.features}
        text = {at: column for at, column in cells.items() if _is_text(column.type)}
        values = self._parse(batch, text)
        rows = [values[at] if at in text else self._convert(batch, at, cells[at]) for at in cells]
        features = np.ascontiguousarray(np.vstack(rows).T)
        self._check_finite(batch, features)
        order = self._selection.order
        return features if order == sorted(order) else features.take(order, axis=1)

    def ids(self, batch: Batch, position: int) -> Array:
        cells = _decoded(batch.cells[position])
        ids: Array
        if pa.types.is_integer(cells.type) and cells.type != pa.uint64() and not cells.null_count:
            ids = cells.cast(pa.int64()).to_numpy()
        else:
            ids = self._as_text(batch, position).to_numpy(zero_copy_only=False)
        return ids

    def marks(self, batch: Batch, position: int) -> Bools:
        cells = self._as_text(batch, position).dictionary_encode()
        words = pc.utf8_lower(pc.utf8_trim_whitespace(cells.dictionary))
        positive = pc.match_substring_regex(words, _POSITIVE)
        empty = pc.is_in(words, pa.array(EMPTY_WORDS))
        known = pc.or_(pc.or_(positive, empty), pc.match_substring_regex(words, _UNLABELED))
        if (row := pc.index(known.take(cells.indices), False).as_py()) >= 0:
            problem = (
                f"{cells[row].as_py()[:40]!r} is not a label; 1, true or yes marks a known "
                "positive, and 0, -1, false, no or an empty cell an unlabeled row"
            )
            raise self._error(batch, row, position, problem)
        marked: Bools = positive.take(cells.indices).to_numpy(zero_copy_only=False)
        return marked

    def _parse(self, batch: Batch, text: dict[int, pa.Array]) -> dict[int, Array]:
        """All text columns at once, since they share one decimal mark."""
        if not text:
            return {}
        joined = pa.concat_arrays([column.cast(pa.string()) for column in text.values()])
        try:
            values = self._numerals.parse(joined)
        except BadCellError as bad:
            column, row = divmod(bad.index, len(joined) // len(text))
            raise self._error(batch, row, list(text)[column], bad.problem) from None
        return dict(zip(text, values.reshape(len(text), -1), strict=True))

    def _convert(self, batch: Batch, position: int, cells: pa.Array) -> Array:
        """A typed column as one row of values for each feature in it."""
        length = self._header.columns[position].length
        if length is None or not is_list(cells.type):
            return np.broadcast_to(self._floats(batch, position, cells), (length or 1, len(cells)))
        lengths = pc.list_value_length(cells)
        if (row := pc.index(pc.equal(lengths, length), False).as_py()) >= 0:
            problem = f"the list has {lengths[row]} entries where earlier ones have {length}"
            raise self._error(batch, row, position, problem)
        entries = self._floats(batch, position, cells.flatten())
        values = np.full((len(cells), length), np.nan, entries.dtype)
        values[cells.is_valid().to_numpy(zero_copy_only=False)] = entries.reshape(-1, length)
        return values.T

    def _floats(self, batch: Batch, position: int, cells: pa.Array) -> Array:
        kind = cells.type
        tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null
        if not any(test(kind) for test in tests):
            problem = (
                f"{kind} values are not numbers; convert the column, or name it with --exclude"
            )
            raise self._error(batch, 0, position, problem)
        floats = cells if kind == pa.float32() else cells.cast(pa.float64(), safe=False)
        values: Array = floats.to_numpy(zero_copy_only=False)
        return values

    def _as_text(self, batch: Batch, position: int) -> pa.Array:
        cells = _decoded(batch.cells[position])
        try:
            return cells.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            problem = f"{cells.type} values cannot serve as ids or labels; use text or integers"
            raise self._error(batch, 0, position, problem) from None

    def _check_finite(self, batch: Batch, features: Array) -> None:
        bad = np.isinf(features) if self._request.allow_empty else ~np.isfinite(features)
        if not bad.any():
            return
        row, feature = divmod(int(bad.argmax()), features.shape[1])
        columns = self._header.columns
        owners = [at for at in self._selection.features for _ in columns[at].feature_names]
        if np.isnan(features[row, feature]):
            problem = "the cell is empty; fill it, or pass --missing mean to use the column's mean"
        else:
            problem = "the value is infinite; features must be finite"
        raise self._error(batch, row, owners[feature], problem)

    def _error(self, batch: Batch, row: int, position: int, problem: str) -> InputError:
        name = self._header.columns[position].name
        return InputError(f"{batch.locate(row)}, column {name!r}: {problem}")


def _decoded(cells: pa.Array) -> pa.Array:
    if not pa.types.is_dictionary(cells.type):
        return cells
    values = cells.dictionary
    if values.type == pa.string_view():  # As Polars has them. Arrow cannot take from these.
        values = values.cast(pa.large_string())
    return values.take(cells.indices)


def _is_text(kind: pa.DataType) -> bool:
    # Decimals go by way of text, which rounds them as a CSV file's numerals are rounded.
    strings = pa.string(), pa.large_string(), pa.string_view()
    return kind in strings or bool(pa.types.is_decimal(kind))
