"""How a table's columns become features. A result stores this, and reads new tables by it."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scalable_pot._data.tables.dates import DAY
from scalable_pot._data.tables.levels import level_codes
from scalable_pot._data.tables.part import Kind
from scalable_pot._types import Array, Ints

WEEK, YEAR = 7 * DAY, 365.2425 * DAY

_RADIUS = 0.5  # Of a cycle, whose opposite points then lie 1 apart.
_LISTED = 12
_HEADINGS = {
    "number": "Numbers",
    "vector": "Vectors",
    "category": "Categories",
    "date": "Dates",
    "time": "Times of day",
    "duration": "Durations",
}


@dataclass(frozen=True)
class Encoding:
    """One column, or one entry of a vector. All but a category also keep their own value."""

    kind: Kind = "number"
    date_order: str | None = None
    levels: tuple[str, ...] = ()  # A feature for each,
    rare: bool = False  # and one for all other levels together.
    periods: tuple[float, ...] = ()  # In seconds. A sine and a cosine for each.
    marks_gaps: bool = False

    @property
    def extra_width(self) -> int:
        return len(self.levels) + self.rare + 2 * len(self.periods) + self.marks_gaps

    def write_extras(self, values: Array, extras: Array) -> None:
        """Set the further features, which start out as zeros."""
        gaps = np.isnan(values)
        if self.kind == "category":
            found = np.searchsorted(self._codes[0], values).clip(max=len(self.levels))
            is_known = self._codes[0][found] == values
            extras[is_known, self._codes[1][found[is_known]]] = 1
            if self.rare:
                extras[:, len(self.levels)] = ~(is_known | gaps)
        for at, period in enumerate(self.periods):
            angles = np.where(gaps, 0, values) % period * (2 * np.pi / period)
            extras[:, 2 * at] = _RADIUS * np.cos(angles) * ~gaps
            extras[:, 2 * at + 1] = _RADIUS * np.sin(angles) * ~gaps
        if self.marks_gaps:
            extras[:, -1] = gaps

    @cached_property
    def _codes(self) -> tuple[Array, Ints]:
        """The levels' codes in order, closed by infinity, and the level of each."""
        codes = np.append(level_codes(self.levels), np.inf)
        return np.sort(codes), np.argsort(codes)


@dataclass(frozen=True)
class Layout:
    """The features are the columns' own values in order, and then their encodings' extras."""

    names: tuple[str, ...] | None  # With vectors spread out. None without a header.
    fill: Array | None = None  # The means that stand in for gaps.
    encodings: tuple[Encoding, ...] = ()  # One for each name, or none if all are plain numbers.

    @property
    def is_mixed(self) -> bool:
        return any(encoding.kind != "number" for encoding in self.encodings)

    def encode(self, block: Array) -> Array:
        """Finite features, from rows of numbers, seconds and the codes of levels."""
        if self.fill is None:
            return block
        if not self.encodings:
            return np.where(np.isnan(block), self.fill.astype(block.dtype), block)
        features, own = np.zeros((len(block), len(self._owners)), block.dtype), self._valued
        values = block[:, own]
        features[:, : len(own)] = np.where(np.isnan(values), self.fill[own], values)
        start = len(own)
        for place, encoding in enumerate(self.encodings):
            if width := encoding.extra_width:
                encoding.write_extras(block[:, place], features[:, start : start + width])
                start += width
        return features

    def width(self, columns: int) -> int:
        """The number of features that this many columns make."""
        return len(self._owners) if self.encodings else columns

    def measured(self, width: int) -> int:
        """How many features are in the user's units. The rest are indicators and cycles."""
        return len(self._valued) if self.encodings else width

    def origins(self, width: int) -> tuple[tuple[str, ...] | None, Ints]:
        """The user's columns, if named, and the one behind each of the `width` features."""
        owners = self._owners if self.encodings else np.arange(width)
        if self.names is None:
            return None, owners
        columns = [*map(column_name, self.names)]
        places = {name: place for place, name in enumerate(dict.fromkeys(columns))}
        return tuple(places), np.array([places[name] for name in columns])[owners]

    def describe(self) -> list[str]:
        """A few lines that say how each column was read."""
        names = self.names or [str(place + 1) for place in range(len(self.encodings))]
        listed: dict[str, dict[str, str]] = defaultdict(dict)
        for name, encoding in zip(names, self.encodings or [Encoding()] * len(names), strict=True):
            column = column_name(name)
            listed[_HEADINGS[encoding.kind if column == name else "vector"]][column] = _note(
                encoding
            )
            if encoding.marks_gaps:
                listed["Gaps marked in"][column] = ""
        lines = []
        for heading in filter(listed.__contains__, (*_HEADINGS.values(), "Gaps marked in")):
            shown = [name + note for name, note in listed[heading].items()]
            limit = _LISTED if heading == "Numbers" else 4 * _LISTED
            more = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
            lines.append(f"{heading}: {', '.join(shown[:limit])}{more}")
        return lines

    def fields(self) -> dict[str, Any]:
        """Arrays and JSON values by name."""
        encodings = [asdict(encoding) for encoding in self.encodings]
        return {"names": self.names and list(self.names), "fill": self.fill, "encodings": encodings}

    @staticmethod
    def from_fields(fields: Mapping[str, Any]) -> "Layout":
        encodings = tuple(
            Encoding(**{**one, "levels": tuple(one["levels"]), "periods": tuple(one["periods"])})
            for one in fields.get("encodings") or ()
        )
        return Layout(fields["names"] and tuple(fields["names"]), fields["fill"], encodings)

    @cached_property
    def _valued(self) -> Ints:
        return np.flatnonzero([encoding.kind != "category" for encoding in self.encodings])

    @cached_property
    def _owners(self) -> Ints:
        widths = [encoding.extra_width for encoding in self.encodings]
        return np.concatenate([self._valued, np.repeat(np.arange(len(widths)), widths)])


def column_name(feature: str) -> str:
    """`e` for `e[0]`, the first entry of a vector."""
    return re.sub(r"\[\d+\]$", "", feature)


def _note(encoding: Encoding) -> str:
    if encoding.kind == "category":
        return f" ({len(encoding.levels)} levels{' and the rest as one' * encoding.rare})"
    return f" ({encoding.date_order})" if encoding.date_order else ""
