"""Fitting a layout to staged rows: the means that fill gaps, and the levels that get a feature."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from dask.delayed import delayed

from scalable_pot._data.blocking import spans_of
from scalable_pot._data.tables.dates import DAY
from scalable_pot._data.tables.layout import WEEK, YEAR, Encoding, Layout, column_name
from scalable_pot._data.tables.levels import TALLIED_LEVELS, Tally, level_codes
from scalable_pot._data.tables.part import Format, rows_per_piece
from scalable_pot._data.tables.pieces import Joined
from scalable_pot._data.tables.table import Compute
from scalable_pot._errors import InputError
from scalable_pot._types import Array

MAX_LEVELS = 64

_TASKS_AT_ONCE = 512


class _Totals(NamedTuple):
    sums: Array
    filled: Array
    midnights: Array
    levels: Array  # The counts of all columns' tallied levels, one column after another.


def fit_layout(
    rows: Joined,
    names: tuple[str, ...] | None,
    formats: Sequence[Format],
    tallies: Mapping[int, Tally],
    *,
    indicate: bool,
    compute: Compute,
) -> Layout:
    """Tallies depend on how the table was cut, so the levels that they name are counted again."""
    candidates = {place: sorted(tally.counts) for place, tally in sorted(tallies.items())}
    codes = {place: level_codes(levels) for place, levels in candidates.items()}
    dates = [place for place, form in enumerate(formats) if form.kind == "date"]
    totals = _Totals(0, 0, 0, 0)  # type: ignore[arg-type]
    for block in _block_totals(rows, codes, dates, compute):
        totals = _Totals(*map(np.add, totals, block))

    labels = names or [str(place + 1) for place in range(len(formats))]
    counts, encodings = iter(totals.levels.tolist()), []
    for place, form in enumerate(formats):
        filled = int(totals.filled[place])
        has_gaps = filled < rows.shape[0]
        if form.kind == "category":
            levels, rare = _choose_levels(
                {name: next(counts) for name in candidates[place]}, filled
            )
            encodings.append(Encoding(form.kind, levels=levels, rare=rare, marks_gaps=has_gaps))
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
        encodings.append(
            Encoding(form.kind, form.date_order, periods=periods, marks_gaps=marks_gaps)
        )
    are_plain = all(encoding == Encoding() for encoding in encodings)
    means = totals.sums / np.maximum(totals.filled, 1)
    return Layout(names, means, () if are_plain else tuple(encodings))


def _choose_levels(counts: dict[str, int], cells: int) -> tuple[tuple[str, ...], bool]:
    """The most frequent levels, and whether there are others."""
    # Of a tally that overflowed, only the levels are taken that any tally would have held.
    floor = 0 if sum(counts.values()) == cells else 2 * cells / TALLIED_LEVELS
    frequent = sorted((name for name in counts if counts[name] > floor), key=lambda n: -counts[n])
    levels = tuple(sorted(frequent[:MAX_LEVELS]))
    return levels, sum(counts[name] for name in levels) < cells


def _periods(form: Format, *, has_clock: bool) -> tuple[float, ...]:
    if form.kind == "date":
        return (DAY, WEEK, YEAR) if has_clock else (WEEK, YEAR)
    return (DAY,) if form.kind == "time" else ()


def _block_totals(
    rows: Joined, codes: dict[int, Array], dates: list[int], compute: Compute
) -> Iterator[_Totals]:
    """Blocks follow the shape alone, so round-off does too."""
    loaders = [*map(rows.loader, spans_of(rows.shape[0], rows_per_piece(rows.shape[1])))]
    if not rows.is_stored:
        yield from (_totals(load, codes, dates) for load in loaders)
        return
    shared = delayed(codes, traverse=False)
    for start in range(0, len(loaders), _TASKS_AT_ONCE):
        some = loaders[start : start + _TASKS_AT_ONCE]
        yield from compute(
            "Fitting columns", [delayed(_totals)(one, shared, dates) for one in some]
        )


def _totals(load: Callable[[], Array], codes: dict[int, Array], dates: list[int]) -> _Totals:
    values = load().astype(np.float64, copy=False)
    midnights = np.zeros(values.shape[1])
    midnights[dates] = np.sum(values[:, dates] % DAY == 0, axis=0)
    counts = [np.zeros(0, np.int64)]
    for place, wanted in codes.items():
        cells = np.sort(values[:, place])
        counts.append(np.searchsorted(cells, wanted, "right") - np.searchsorted(cells, wanted))
    filled = np.sum(~np.isnan(values), axis=0)
    return _Totals(np.nansum(values, axis=0), filled, midnights, np.concatenate(counts))
