"""Which columns a frame or an export has, and how they are put together for a block of rows."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from scalable_pot._data.array_origin import ArrayOrigin
from scalable_pot._data.matrices import dense, sparse
from scalable_pot._data.tables import Columns, Excerpt, Origin, is_table
from scalable_pot._data.tables.selection import Names
from scalable_pot._data.tables.sources import Source
from scalable_pot._errors import InputError
from scalable_pot._execute.threads import ThreadRunner
from scalable_pot._learning.explain import explain
from scalable_pot._results.columns import BY_NAME, IDS, RowColumn
from scalable_pot._results.export.best_rows import Slab
from scalable_pot._results.export.formats import as_plain_values
from scalable_pot._results.model import Model
from scalable_pot._types import Array

if TYPE_CHECKING:
    import pandas as pd

ALL, REASONS = "all", "reasons"
_NUMBERED = "row"  # the heading of the first column where rows have no ids
_OF_INPUT = "_input"  # ends the heading of an input's column that has the name of one of ours
_LISTED = 12
_BY_NUMBER = "an array's columns go by their numbers, from 0"
_NO_WAY_BACK = (
    "a run from costs, or a store of version 0.2 or earlier, does not lead back to the input's "
    f"columns, so choose one of {', '.join(BY_NAME)}"
)
_SIDES = {-1: " (low)", 0: "", 1: " (high)"}
_LONGEST_VALUE = 60  # characters
_DIGITS = 4


@dataclass(frozen=True)
class Builder:
    """By heading: a column of the result, one of the input, the reasons, or None for the id."""

    columns: Mapping[str, RowColumn | str | Explainer | None]
    positive_ids: Array | None

    @staticmethod
    def for_frame(own: Sequence[RowColumn], id_name: str, positive_ids: Array | None) -> Builder:
        columns = {}
        for column in own:
            columns[column.name] = replace(column, counts_positives=False)
            if column.counts_positives and positive_ids is not None:
                columns[f"{column.name}_id"] = column
        return Builder({_free(id_name, "_id", columns): None, **columns}, positive_ids)

    @staticmethod
    def for_export(
        extra: Iterable[str],
        own: Sequence[RowColumn],
        id_name: str,
        positive_ids: Array | None,
        origin: Origin | ArrayOrigin | None,
        explainer: Callable[[], Explainer],
    ) -> Builder:
        """A name in `extra` means the result's own column if it has one, and else the input's."""
        names = [*map(str, [extra] if isinstance(extra, str) else extra)]
        always = {column.name: column for column in own if column.who_has is None}
        optional = {column.name: column for column in own if column.who_has is not None}
        ours = {*always, *{*optional, REASONS}.intersection(names)}
        columns: dict[str, Any] = {_free(id_name, "_id", ours): None, **always}
        reserved = {*columns, *BY_NAME, REASONS}
        for name in names:
            if name in optional:
                columns[name] = optional[name]
            elif name == REASONS:
                columns[name] = explainer()
            else:
                for found in _input_columns(name, origin):
                    if found != id_name or id_name == _NUMBERED:
                        columns[_heading(found, reserved, origin)] = found
        return Builder(columns, positive_ids)

    @property
    def own(self) -> list[RowColumn]:
        return [each for each in self.columns.values() if isinstance(each, RowColumn)]

    @property
    def explainer(self) -> Explainer | None:
        return next((each for each in self.columns.values() if isinstance(each, Explainer)), None)

    @property
    def from_input(self) -> list[str]:
        """The input's columns that it reads."""
        names = [each for each in self.columns.values() if isinstance(each, str)]
        return [*dict.fromkeys(names + (self.explainer.shown if self.explainer else []))]

    def table(self, slab: Slab, excerpt: Excerpt | None = None) -> pa.Table:
        return pa.table({name: self._cells(name, slab, excerpt) for name in self.columns})

    def frame(self, slab: Slab) -> pd.DataFrame:
        import pandas as pd

        table, text = self.table(slab), {pa.string(): pd.StringDtype()}
        frame = table.to_pandas(types_mapper=text.get)
        for name, column in self.columns.items():
            if isinstance(column, RowColumn) and column.counts_positives:
                with_gaps = {pa.int64(): pd.Int64Dtype(), **text}  # or ids would become floats
                frame[name] = table[name].to_pandas(types_mapper=with_gaps.get)
        return frame

    def _cells(self, heading: str, slab: Slab, excerpt: Excerpt | None) -> pa.Array:
        column = self.columns[heading]
        if column is None:
            return _id_cells(slab.arrays.get(IDS, slab.rows))
        if not isinstance(column, RowColumn):
            assert excerpt is not None
            return excerpt.columns[column] if isinstance(column, str) else column(excerpt)
        values = slab.arrays[column.array]
        if not column.counts_positives:
            return pa.array(values)
        numbers = pa.array(values, pa.int64(), mask=values < 0)
        return numbers if self.positive_ids is None else _id_cells(self.positive_ids).take(numbers)


@dataclass(frozen=True)
class Explainer:
    """Why each row scores high, in words: `Contract = Month-to-month; tenure = 2 (low)`."""

    model: Model  # of a refined run
    columns: Sequence[str]  # the input's, which the features come from. An array has none.

    @property
    def shown(self) -> list[str]:
        """The columns whose values a reason may show: all but the vectors."""
        features = set(self.model.layout.names or ())
        return [name for name in self.columns if f"{name}[0]" not in features]

    def __call__(self, excerpt: Excerpt) -> pa.Array:
        """`excerpt` must hold the features, and the columns that are `shown`."""
        model = self.model
        features = (sparse if model.takes == "sparse" else dense)(excerpt.features)
        if not features.shape[0]:
            return pa.array([], pa.string())
        owners = model.layout.origins(model.width)[1]
        scorer: Any = model.scorer
        found = explain(scorer, model.scaling(features), scorer.typical, owners)
        cells = {name: as_plain_values(excerpt.columns[name]) for name in self.shown}

        def phrase(row: int, column: int, side: int) -> str:
            if not self.columns:
                return _phrase(f"column {column}", features[row, column].item(), side)
            name = self.columns[column]
            return _phrase(name, cells[name][row].as_py(), side) if name in cells else name

        lines = (
            "; ".join(phrase(row, *each) for each in zip(*pairs, strict=True) if each[0] >= 0)
            for row, pairs in enumerate(zip(found.columns, found.sides, strict=True))
        )
        return pa.array(lines, pa.string())


def input_column(name: str, origin: Origin | ArrayOrigin | None) -> str:
    """The input's own spelling of a column that is asked for."""
    if origin is None:
        raise _no_column(name, "the result", _NO_WAY_BACK)
    if found := origin.find(name) or origin.find(name.removesuffix(_OF_INPUT)):
        return found
    is_array = isinstance(origin, ArrayOrigin)
    raise _no_column(name, origin.name, _BY_NUMBER if is_array else _hint(name, origin.columns))


def check_columns(
    names: Iterable[str], source: object, options: Columns | None, *, is_prediction: bool
) -> None:
    """Before a run: refuse a name that will be neither the result's column nor the input's."""
    own = [name for name, column in BY_NAME.items() if column.is_ranked or not is_prediction]
    asked = [name for name in names if name not in (ALL, REASONS, *own)]
    if asked and is_table(source):
        header = Source(source, options or Columns(), ThreadRunner()).header
        known, columns = Names.of(header), [column.name for column in header.columns]
        for name in asked:
            if not (known.all(name) or known.all(name.removesuffix(_OF_INPUT))):
                raise _no_column(name, str(source), _hint(name, columns))
    elif name := next((name for name in asked if not name.isdecimal()), ""):
        raise _no_column(name, str(source), _BY_NUMBER)


def _no_column(name: str, source: str, hint: str) -> InputError:
    if name in BY_NAME and BY_NAME[name].who_has:
        return InputError(f"there is no {name} to export, which takes {BY_NAME[name].who_has}")
    return InputError(f"{source} has no column {name!r}; {hint}")


def _input_columns(name: str, origin: Origin | ArrayOrigin | None) -> Sequence[str]:
    if name == ALL and origin is not None:
        return origin.columns
    if name in ("label", "score") and not (origin and origin.find(name)):
        return ()  # every export has it already
    return [input_column(name, origin)]


def _hint(name: str, columns: Sequence[str]) -> str:
    if close := difflib.get_close_matches(name, [*columns, *BY_NAME, REASONS, ALL], n=1):
        return f"did you mean {close[0]!r}?"
    more = f" and {len(columns) - _LISTED:,} more" if len(columns) > _LISTED else ""
    return f"it has {', '.join(columns[:_LISTED])}{more}"


def _free(name: str, ending: str, taken: Container[str]) -> str:
    while name in taken:
        name += ending
    return name


def _heading(name: str, reserved: set[str], origin: Origin | ArrayOrigin | None) -> str:
    """An input's column gives way to ours of the same name, and takes no other column's."""
    if name not in reserved or origin is None:
        return name
    return _free(name, _OF_INPUT, reserved.union(origin.columns))


def _id_cells(ids: Array) -> pa.Array:
    if ids.dtype.kind in "iu":
        return pa.array(ids, pa.int64())
    return pa.array(ids.astype(object), pa.string())


def _phrase(name: str, value: object, side: int) -> str:
    text = " ".join(_text(value).split())
    if not text:
        return f"{name} is empty"
    if len(text) > _LONGEST_VALUE:
        text = f"{text[: _LONGEST_VALUE - 3]}..."
    is_amount = any(map(str.isdigit, text))  # yes and no are neither high nor low
    return f"{name} = {text}{_SIDES[side] if is_amount else ''}"


def _text(value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return np.format_float_positional(value, _DIGITS, fractional=abs(value) >= 1, trim="-")
