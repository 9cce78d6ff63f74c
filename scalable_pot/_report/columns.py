"""Two sets of rows side by side, column by column: the list and all rows, or new rows and old."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scalable_pot._results.drift import changes, distance
from scalable_pot._results.profile import ColumnProfile, Profile

_COLUMNS = 6
_GROUPS = 5  # levels or ranges of one column
_NOTICEABLE = 0.1  # a `distance` that is worth a picture


class Bar(NamedTuple):
    """The share of each set of rows that has one level, or a value in one range."""

    label: str
    ours: float
    theirs: float


class Comparison(NamedTuple):
    name: str
    bars: list[Bar]
    medians: tuple[str, str] | None = None
    importance: float | None = None

    @property
    def longest(self) -> float:
        return max(max(bar.ours, bar.theirs) for bar in self.bars)


def leading_columns(
    picks: Profile | None, everyone: Profile | None, importances: Mapping[str, float]
) -> list[Comparison]:
    """The columns that the ranking uses most or, failing that, in which the list differs most.

    A column that has no profile gets no bars.
    """
    pairs = _pairs(picks, everyone)
    if not importances:
        names = [name for name, pair in pairs.items() if distance(*pair) >= _NOTICEABLE]
        return [_compare(*pairs[name]) for name in names[:_COLUMNS]]
    found = []
    for name in sorted(importances, key=importances.__getitem__, reverse=True)[:_COLUMNS]:
        comparison = _compare(*pairs[name]) if name in pairs else Comparison(name, [])
        found.append(comparison._replace(importance=importances[name]))
    return found


def moved_columns(new: Profile | None, run: Profile | None) -> list[Comparison]:
    if new is None or run is None:
        return []
    moved = changes(run, new)
    return [_compare(*pair) for name, pair in _pairs(new, run).items() if name in moved][:_COLUMNS]


def _pairs(
    ours: Profile | None, theirs: Profile | None
) -> dict[str, tuple[ColumnProfile, ColumnProfile]]:
    """By column, most different first. A vector is shown by its entry that differs most."""
    found: dict[str, tuple[ColumnProfile, ColumnProfile]] = {}
    if ours is not None and theirs is not None:
        pairs = zip(ours.columns, theirs.columns, strict=True)
        for pair in sorted(pairs, key=lambda pair: -distance(*pair)):
            found.setdefault(pair[0].column, pair)
    return found


def _compare(ours: ColumnProfile, theirs: ColumnProfile) -> Comparison:
    bars = _levels(ours, theirs) if ours.levels else _ranges(ours, theirs)
    bars.append(Bar("(empty)", ours.gaps, theirs.gaps))
    has_medians = not ours.levels and len(ours.filled) and len(theirs.filled)
    medians = (ours.median(), theirs.median()) if has_medians else None
    return Comparison(ours.name, [bar for bar in bars if bar.ours or bar.theirs], medians)


def _levels(ours: ColumnProfile, theirs: ColumnProfile) -> list[Bar]:
    """The levels whose shares differ most, and all others as one."""
    bars = [*map(Bar, ours.levels, ours.level_shares, theirs.level_shares)]
    bars.sort(key=lambda bar: -abs(bar.ours - bar.theirs))
    shown, rest = sorted(bars[:_GROUPS], key=lambda bar: -bar.ours), bars[_GROUPS:]
    return [*shown, Bar("(others)", sum(b.ours for b in rest), sum(b.theirs for b in rest))]


def _ranges(ours: ColumnProfile, theirs: ColumnProfile) -> list[Bar]:
    """Ranges that hold like shares of the two sets together, so that both show their spread."""
    sides = [side.filled for side in (ours, theirs) if len(side.filled)]
    if not sides:
        return []
    values = np.concatenate(sides)
    show = theirs._replace(values=values).show
    above = "after" if ours.kind in ("date", "time") else "over"
    tops = distinct = np.unique(values)
    if len(distinct) > _GROUPS:
        weights = np.concatenate([np.full(len(side), 1 / len(side)) for side in sides])
        shares = np.arange(1, _GROUPS) / _GROUPS
        tops = np.quantile(values, shares, weights=weights, method="inverted_cdf")
        tops = np.unique([*np.minimum(tops, distinct[-2]), distinct[-1]])
    bars, are_whole = [], bool((distinct % 1 == 0).all())
    for low, high in pairwise([-np.inf, *tops]):
        inside = distinct[(distinct > low) & (distinct <= high)]
        # The outer ranges stay open, since an extreme value would point to one row.
        is_open = high == distinct[-1] and len(distinct) > _GROUPS
        if len(inside) == 1 and not is_open:
            label = show(high)
        elif low == -np.inf:
            label = f"up to {show(high)}"
        elif is_open:
            label = f"{above} {show(low)}"
        else:
            label = f"{show(inside[0] if are_whole else low)} to {show(high)}"
        held = (np.mean((side.values > low) & (side.values <= high)) for side in (ours, theirs))
        bars.append(Bar(label, *map(float, held)))
    return bars
