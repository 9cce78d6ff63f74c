"""What each column of some rows looks like, in the user's own units and levels.

A column's profile is a few hundred of its values, sorted and evenly spaced in rank. Quantiles, the
shares of levels and the share of gaps all follow from those, and no row can be put together again.
"""

import math
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from scalable_pot._data.tables.layout import Encoding, Layout, column_name
from scalable_pot._results.contents import Fields
from scalable_pot._types import Floats, Ints

RARE_LEVELS, NEW_LEVELS, EMPTY_OR_NEW = "(rare levels)", "(new levels)", "(empty or new)"

_MOST_COLUMNS, _MOST_SPARSE_COLUMNS = 4096, 256
_MOST_VALUES, _CELLS = 1000, 2**18  # kept of one column, and of all columns together


class ColumnProfile(NamedTuple):
    name: str  # `e[3]` for an entry of the vector `e`
    kind: str
    levels: list[str]  # of a category; the last stands for all that have no feature of their own
    values: Floats  # numbers, seconds, or places in `levels`; gaps are NaN, and come last
    rows: int  # how many the values were taken from

    @property
    def column(self) -> str:
        return column_name(self.name)

    @property
    def filled(self) -> Floats:
        return self.values[~np.isnan(self.values)]

    @property
    def gaps(self) -> float:
        return float(np.isnan(self.values).mean())

    @property
    def level_shares(self) -> Floats:
        return np.bincount(self.filled.astype(int), minlength=len(self.levels)) / len(self.values)

    def median(self) -> str:
        return self.show(float(np.quantile(self.filled, 0.5, method="nearest")))

    def show(self, value: float) -> str:
        """A value as the user would write it."""
        if self.kind == "date":
            return str(np.datetime64(round(value), "s").astype("datetime64[D]"))
        if self.kind in ("time", "duration") and 1 <= abs(value) < timedelta.max.total_seconds():
            return "-" * bool(value < 0) + str(timedelta(seconds=round(abs(value))))
        # Three digits, and more where the column's values all start with the same ones.
        shared = abs(value) / (np.ptp(self.filled) or np.inf)
        digits = min(3 + math.floor(math.log10(max(shared, 1))), 16)
        if 10 ** (digits - 1) <= abs(value) < 1e16:  # a year gets no comma
            return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.0f}"
        return f"{value + 0:.{digits}g}"


@dataclass(frozen=True)
class Profile:
    places: Ints  # of the columns that are described: all, unless there are very many
    columns: list[ColumnProfile]

    @staticmethod
    def of(features: Any, layout: Layout, places: Ints | None = None) -> "Profile":
        """From unscaled rows. Profiles can be compared if they describe the same `places`."""
        rows, width = features.shape
        if places is None:
            places = _columns_to_describe(features, len(layout.encodings) or width)
        size = min(rows, _MOST_VALUES, _CELLS // max(len(places), 1))
        ranks = (2 * np.arange(size) + 1) * rows // (2 * size)
        columns = []
        for place, values in zip(places, layout.decode(features, places), strict=True):
            name = layout.names[place] if layout.names else f"column {place}"
            encoding = layout.encodings[place] if layout.encodings else Encoding()
            kept = np.sort(values)[ranks]
            columns.append(ColumnProfile(name, encoding.kind, _levels(encoding), kept, rows))
        return Profile(places, columns)

    def fields(self) -> Fields:
        if not self.columns:
            return {}
        return {
            "places": self.places,
            "columns": [[each.name, each.kind, each.levels] for each in self.columns],
            "values": np.array([each.values for each in self.columns]),
            "rows": self.columns[0].rows,
        }

    @staticmethod
    def from_fields(fields: Fields) -> "Profile | None":
        """None where there is none: for stored costs, an empty list, or an older store."""
        if not fields:
            return None
        columns = [
            ColumnProfile(name, kind, levels, values, fields["rows"])
            for (name, kind, levels), values in zip(
                fields["columns"], fields["values"], strict=True
            )
        ]
        return Profile(fields["places"], columns)


def _columns_to_describe(features: Any, columns: int) -> Ints:
    """Of too many columns, those of a sparse input that most rows use, or else the first."""
    if columns <= _MOST_SPARSE_COLUMNS or not scipy.sparse.issparse(features):
        return np.arange(min(columns, _MOST_COLUMNS))
    used, uses = np.unique(features.indices, return_counts=True)
    return np.sort(used[np.argsort(-uses, kind="stable")[:_MOST_SPARSE_COLUMNS]])


def _levels(encoding: Encoding) -> list[str]:
    if encoding.kind != "category":
        return []
    rest = RARE_LEVELS if encoding.rare else NEW_LEVELS if encoding.marks_gaps else EMPTY_OR_NEW
    return [*encoding.levels, rest]
