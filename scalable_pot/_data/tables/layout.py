"""How a table's columns become features. A result stores this, and reads new tables by it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scalable_pot._data.blocking import spans_of, split
from scalable_pot._data.matrices import BlockedArray, dense, is_sparse
from scalable_pot._data.tables.dates import DAY
from scalable_pot._data.tables.levels import TALLIED_LEVELS, Tally, level_codes
from scalable_pot._data.tables.part import Format, rows_per_piece
from scalable_pot._errors import InputError
from scalable_pot._execute.runner import Runner
from scalable_pot._types import Array, Floats, Ints

WEEK, YEAR = 7 * DAY, 365.2425 * DAY
MAX_LEVELS = 64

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
class Encoding(Format):
    """One column, or one entry of a vector. All but a category also keep their own value."""

    rare: bool = False  # Each of the levels has a feature; with this, all others share one more.
    periods: tuple[float, ...] = ()  # In seconds. A sine and a cosine for each.
    marks_gaps: bool = False

    @staticmethod
    def of(form: Format, **choices: Any) -> "Encoding":
        return Encoding(**{**asdict(form), "levels": (), "periods": (), **choices})

    def fields(self) -> dict[str, Any]:
        """JSON values by name. A rerun compares them, so defaults that came later are left out."""
        usual = {("unit", Format.unit), ("century", Format.century), ("is_literal", False)}
        return {name: value for name, value in asdict(self).items() if (name, value) not in usual}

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

    @staticmethod
    def of(
        names: tuple[str, ...] | None, fill: Array | None, encodings: Sequence[Encoding]
    ) -> "Layout":
        are_plain = set(encodings) <= {Encoding()}
        return Layout(names, fill, () if are_plain else tuple(encodings))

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

    def decode(self, features: Any, places: Ints) -> Iterator[Floats]:
        """Undo `encode` for the columns at these places: numbers, seconds, and NaN for gaps.

        A category gives places in its levels, and one past the last for any other level.
        """
        if not self.encodings:
            for place, values in zip(places, _dense_columns(features, places).T, strict=True):
                yield self._with_gaps(values, place)
            return
        for place in places:
            encoding, own = self.encodings[place], np.flatnonzero(self._owners == place)
            found = dense(features[:, own])
            if encoding.kind == "category":
                # With no indicator set, a cell is a gap if rare levels have one, and else unknown.
                known = found[:, : len(encoding.levels) + encoding.rare]
                unmarked = np.nan if encoding.rare else len(encoding.levels)
                values = np.where(known.any(axis=1), known @ np.arange(known.shape[1]), unmarked)
            else:
                values = self._with_gaps(found[:, 0], place)
            yield np.where(found[:, -1], np.nan, values) if encoding.marks_gaps else values

    def without_levels(self, place: int) -> "Layout":
        """With all levels of this category as one."""
        encodings = list(self.encodings)
        encodings[place] = replace(encodings[place], levels=(), rare=True)
        return replace(self, encodings=tuple(encodings))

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
            heading = _HEADINGS[encoding.kind if column == name else "vector"]
            listed[heading][column] = _note(encoding)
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
        encodings = [encoding.fields() for encoding in self.encodings]
        return {"names": self.names and list(self.names), "fill": self.fill, "encodings": encodings}

    @staticmethod
    def from_fields(fields: Mapping[str, Any]) -> "Layout":
        encodings = tuple(
            Encoding(**{**one, "levels": tuple(one["levels"]), "periods": tuple(one["periods"])})
            for one in fields.get("encodings") or ()
        )
        return Layout(fields["names"] and tuple(fields["names"]), fields["fill"], encodings)

    def _with_gaps(self, values: Array, place: int) -> Floats:
        """A gap was filled with the column's mean, which no cell holds unless it is round."""
        mean = 0.0 if self.fill is None else float(self.fill[place])
        if mean in (round(mean), float(f"{mean:.2g}")):
            return np.asarray(values, np.float64)
        return np.where(values == values.dtype.type(mean), np.nan, values.astype(np.float64))

    @cached_property
    def _valued(self) -> Ints:
        return np.flatnonzero([encoding.kind != "category" for encoding in self.encodings])

    @cached_property
    def _owners(self) -> Ints:
        widths = [encoding.extra_width for encoding in self.encodings]
        return np.concatenate([self._valued, np.repeat(np.arange(len(widths)), widths)])


def _dense_columns(features: Any, places: Ints) -> Array:
    """`places` ascend. SciPy's indexing would take memory for each column of a sparse input."""
    if not is_sparse(features):
        return dense(features[:, places])
    entries, columns = features.tocoo(), np.zeros((features.shape[0], len(places)))
    wanted = np.isin(entries.col, places, kind="sort")
    columns[entries.row[wanted], places.searchsorted(entries.col[wanted])] = entries.data[wanted]
    return columns


def column_name(feature: str) -> str:
    """`e` for `e[0]`, the first entry of a vector."""
    return re.sub(r"\[\d+\]$", "", feature)


def _note(encoding: Encoding) -> str:
    if encoding.kind == "category":
        return f" ({len(encoding.levels)} levels{' and the rest as one' * encoding.rare})"
    detail = encoding.unit if encoding.kind == "number" else encoding.date_order
    return f" ({detail})" if detail else ""


class _Totals(NamedTuple):
    sums: Array
    filled: Array
    midnights: Array
    levels: Array  # The counts of all columns' tallied levels, one column after another.

    def merge(self, other: "_Totals") -> "_Totals":
        return _Totals(*map(np.add, self, other))


def fit_layout(
    rows: BlockedArray,
    names: tuple[str, ...] | None,
    formats: Sequence[Format],
    tallies: Mapping[int, Tally],
    runner: Runner,
    *,
    indicate: bool,
) -> Layout:
    """The means that fill gaps, and the levels that get a feature, from one pass over staged rows.

    Tallies depend on how the table was cut, so the levels that they name are counted again.
    """
    candidates = {place: sorted(tally.counts) for place, tally in sorted(tallies.items())}
    codes = {place: level_codes(levels) for place, levels in candidates.items()}
    dates = [place for place, form in enumerate(formats) if form.kind == "date"]
    # The sums' round-off then follows the table's shape alone, and not its files.
    spans = spans_of(len(rows), rows_per_piece(rows.shape[1]))
    blocks = split(rows, spans, runner).map(_totals, runner.share(codes), dates)
    totals = runner.fold("Fitting columns", blocks, _Totals.merge)

    labels = names or [str(place + 1) for place in range(len(formats))]
    counts, encodings = iter(totals.levels.tolist()), []
    for place, form in enumerate(formats):
        filled = int(totals.filled[place])
        has_gaps = filled < rows.shape[0]
        if form.kind == "category":
            counted = {name: next(counts) for name in candidates[place]}
            levels, rare = _choose_levels(counted, filled)
            encodings.append(Encoding.of(form, levels=levels, rare=rare, marks_gaps=has_gaps))
            continue
        if not (filled or indicate):
            raise InputError(
                f"column {labels[place]!r} is empty in every unlabeled row, so it has no mean; "
                "name it with Columns(exclude=...)"
            )
        periods = _periods(form, has_clock=totals.midnights[place] < filled)
        # A missing vector is one gap, and not one for each entry.
        same_vector = place > 0 and column_name(labels[place - 1]) == column_name(labels[place])
        is_marked_already = same_vector and totals.filled[place - 1] == filled
        marks_gaps = indicate and has_gaps and not is_marked_already
        encodings.append(Encoding.of(form, periods=periods, marks_gaps=marks_gaps))
    return Layout.of(names, totals.sums / np.maximum(totals.filled, 1), encodings)


def _choose_levels(counts: dict[str, int], cells: int) -> tuple[tuple[str, ...], bool]:
    """The most frequent levels, and whether there are others."""
    # Of a tally that overflowed, only the levels are taken that any tally would have held.
    floor = 0 if sum(counts.values()) == cells else 2 * cells / TALLIED_LEVELS
    if len(counts) > MAX_LEVELS and max(counts.values()) == 1:  # any choice would be arbitrary
        return (), True
    frequent = sorted((name for name in counts if counts[name] > floor), key=lambda n: -counts[n])
    levels = tuple(sorted(frequent[:MAX_LEVELS]))
    return levels, sum(counts[name] for name in levels) < cells


def _periods(form: Format, *, has_clock: bool) -> tuple[float, ...]:
    if form.kind == "date":
        return (DAY, WEEK, YEAR) if has_clock else (WEEK, YEAR)
    return (DAY,) if form.kind == "time" else ()


def _totals(block: Array, codes: dict[int, Array], dates: list[int]) -> _Totals:
    values = block.astype(np.float64, copy=False)
    midnights = np.zeros(values.shape[1])
    for place in dates:
        seconds = values[:, place]
        midnights[place] = np.count_nonzero(np.floor(seconds / DAY) * DAY == seconds)
    counts = [np.zeros(0, np.int64)]
    for place, wanted in codes.items():
        cells = np.sort(values[:, place])
        counts.append(np.searchsorted(cells, wanted, "right") - np.searchsorted(cells, wanted))
    sums, filled = values.sum(axis=0), np.full(values.shape[1], len(values))
    if np.isnan(sums).any():  # Skipping gaps is slow, and many tables have none.
        sums, filled = np.nansum(values, axis=0), np.sum(~np.isnan(values), axis=0)
    return _Totals(sums, filled, midnights, np.concatenate(counts))
