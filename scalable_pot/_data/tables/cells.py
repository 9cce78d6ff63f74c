"""Turning Arrow batches into arrays, or saying which cells are at fault."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_pot._data.tables.dates import read_seconds
from scalable_pot._data.tables.levels import Levels, Tally
from scalable_pot._data.tables.numerals import Numerals, without_unit
from scalable_pot._data.tables.part import BadCellError, Batch, Header, is_text, plain
from scalable_pot._data.tables.selection import Request, Roles
from scalable_pot._data.tables.vectors import read_vectors
from scalable_pot._errors import InputError
from scalable_pot._types import Array

_LISTED_FAULTS = 100
_TILE_BYTES = 2**17


class CellReader:
    """Reads the batches of one part. It notes each column's first fault, and reads on."""

    def __init__(self, header: Header, roles: Roles, request: Request) -> None:
        self.faults: dict[str, str] = {}  # by the column's name
        self.tallies: dict[int, Tally] = {}  # by the feature's place
        self._header, self._roles, self._request = header, roles, request
        self._formats = {at: request.formats[place] for at, place in roles.places.items()}
        self._levels = {
            at: Levels(
                form,
                is_typed=header.delimiter is None,
                is_later=request.is_later,
                is_categorical=header.columns[at].is_categorical,
            )
            for at, form in self._formats.items()
            if form.kind == "category"
        }
        decimal = request.options.decimal
        usual = "," if header.delimiter == ";" else "."
        self._numerals = Numerals(decimal, usual, grouped=decimal is not None)

    @property
    def decimal(self) -> str | None:
        """The decimal mark, once a cell has settled it."""
        return self._numerals.decimal

    def features(self, batch: Batch) -> Array | None:
        """Categories as codes, dates as seconds and gaps as NaN. None once there is a fault."""
        columns = self._header.columns
        positions = [at for at in self._roles.features if columns[at].name not in self.faults]
        cells = {at: plain(batch.cells[at]) for at in positions}
        numbers = self._parse_together(cells)
        found = [self.read(batch, at, self._values, at, cells[at], numbers) for at in positions]
        if self.faults:
            return None
        features, order = _side_by_side(found), self._roles.order
        return features if order == sorted(order) else features.take(order, axis=1)

    def read(self, batch: Batch, position: int, convert: Callable[..., Array], *args: Any) -> Any:
        """`convert(*args)`, or None if it finds a fault in the column at `position`."""
        try:
            return convert(*args)
        except BadCellError as bad:
            if (name := self._header.columns[position].name) not in self.faults:
                is_listed = len(self.faults) < _LISTED_FAULTS
                place = batch.locate(bad.index) if is_listed else self._header.origin
                self.faults[name] = f"{place}, column {name!r}: {bad.problem}"
            return None

    def _parse_together(self, cells: dict[int, pa.Array]) -> dict[int, Array]:
        """All columns of numerals at once, since they share one decimal mark."""
        units = {
            at: self._formats[at].unit
            for at, column in cells.items()
            if is_text(column.type)
            and self._formats[at].kind == "number"
            and self._header.columns[at].length is None
        }
        if units:
            with suppress(BadCellError):  # Each column is then tried by itself.
                text = [without_unit(cells[at], u) if u else cells[at] for at, u in units.items()]
                values = self._numerals.parse(pa.concat_arrays(text), len(text))
                return dict(zip(units, values.reshape(len(text), -1), strict=True))
        return {}

    def _values(self, position: int, cells: pa.Array, numbers: dict[int, Array]) -> Array:
        """One row for each cell, and one column for each feature in it."""
        values = numbers[position] if position in numbers else self._convert(position, cells)
        values = values.reshape(len(cells), -1)
        if np.isfinite(values).all():
            return values
        bad = np.isinf(values) if self._request.allow_empty else ~np.isfinite(values)
        if not bad.any():
            return values
        row, entry = divmod(int(bad.argmax()), values.shape[1])
        if np.isinf(values[row, entry]):
            raise BadCellError(row, "the value is infinite; features must be finite")
        advice = 'fill it, or pass Columns(missing="mean") or Columns(missing="indicate")'
        raise BadCellError(row, f"the cell is empty; {advice}")

    def _convert(self, position: int, cells: pa.Array) -> Array:
        form = self._formats[position]
        if length := self._header.columns[position].length:
            return read_vectors(cells, length)
        if form.kind == "number":
            return self._numerals.read(cells, form.unit)
        if form.kind != "category":
            return read_seconds(cells, form)
        codes, tally = self._levels[position].read(cells)
        place = self._roles.places[position]
        self.tallies[place] = self.tallies[place] + tally if place in self.tallies else tally
        return codes


def refuse(faults: Mapping[str, str]) -> None:
    """Raise one error for all faults, with each piece of advice once."""
    by_advice = defaultdict(list)
    for fault in list(faults.values())[:_LISTED_FAULTS]:
        problem, _, advice = fault.rpartition("; ")
        by_advice[f"; {advice}" if problem else ""].append(problem or advice)
    lines = [";\n".join(problems) + advice for advice, problems in by_advice.items()]
    if len(faults) > 1:
        raise InputError(
            f"{len(faults):,} columns cannot be read as they are:\n" + ".\n".join(lines)
        )
    if faults:
        raise InputError(lines[0])


def _side_by_side(columns: list[Array]) -> Array:
    """`np.hstack`, but a few rows at a time, which keeps the transposition in the cache."""
    if len(columns) == 1:
        return columns[0]
    stacked = np.vstack([column.T for column in columns])
    rows = np.empty(stacked.shape[::-1], stacked.dtype)
    step = max(_TILE_BYTES // rows[0].nbytes, 16)
    for start in range(0, len(rows), step):
        rows[start : start + step] = stacked[:, start : start + step].T
    return rows
