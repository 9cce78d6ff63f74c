"""Columns that give the known positives away, such as a status that only they have.

If the known positives are typical, a range of values that holds half of them holds about half of
the hidden positives too. A range that holds next to no unlabeled row therefore tells how a row
came to be known, and not whether it is positive. A model would learn that and nothing else.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import issparse
from scipy.special import bdtr, betaincinv

from scalable_pot._data.matrices import dense, sparse
from scalable_pot._learning.repeats import related_rows
from scalable_pot._learning.sampling import one_table
from scalable_pot._types import Array, Bools, Floats, Ints

# Adds up a function of a block of rows over all blocks.
Total: TypeAlias = Callable[[Callable[[Any], Ints]], Ints]

_RANGE_SHARES = 1.0, 0.9, 0.7, 0.5  # of the known positives, in the ranges that are tried
_LEAST_GIVEN_AWAY = 0.5  # of the known positives
_LEAST_LEVEL_SHARE = 0.05  # of the known positives; several such levels may add up to half
# A range is next to empty with this share of the hidden positives that it should hold. It is so
# low because a prior may be ten times too high, and an honest column must survive that.
_NEXT_TO_NONE = 0.02
_POSITIVES_PER_COUNT = 0.5  # how many hidden positives a count stands for, for want of a prior
_FALSE_ALARM = 1e-3  # for all features together
_STEPS = np.r_[0, np.logspace(-14, 0, 57)]  # of a cumulative probability


class _Range(NamedTuple):
    feature: int
    low: float
    high: float
    known: Bools  # which known positives lie in it
    rows: int  # how many unlabeled rows do

    def is_next_to_empty(self, hidden: float) -> bool:
        return bool(self.rows <= _NEXT_TO_NONE * hidden * self.known.mean())


def giveaway_columns(
    sample: Any,
    positives: Any,
    owners: Ints,
    *,
    rows: int,
    prior: float | None,
    count: int | None,
    total: Total | None = None,
    reviewed: Any = None,
) -> list[int]:
    """The columns in which half of the known positives have values that next to no other row has.

    `sample` is a random part of the `rows` unlabeled rows, and `owners` has each feature's column.
    Where positives are rare, a sample lacks them whether a column is honest or not, so suspects
    are counted in all rows by `total`. If every column is one, the two inputs simply differ, and
    none is returned. The `reviewed` rows are not among the `rows`, but share values all the same.
    """
    hidden = prior * rows if prior else _POSITIVES_PER_COUNT * (count or positives.shape[0])
    seen = sample.shape[0] / rows
    varying, ranges, suspects = set(), list[_Range](), list[_Range]()
    for feature, values, known in _features(sample, positives):
        varying.add(int(owners[feature]))
        own = _emptiest_ranges(feature, values, known)
        # Twice the final limit, since a sample's count may be high by chance.
        if empty := [each for each in own if each.is_next_to_empty(2 * hidden * seen)]:
            ranges, suspects = ranges + own, suspects + empty
    if not _columns_of(suspects, owners):
        return []

    if total is not None and seen < 1:
        counts = total(partial(_count_within, [each[:3] for each in ranges])).tolist()
        ranges = [each._replace(rows=found) for each, found in zip(ranges, counts, strict=True)]
        seen = 1.0
    if reviewed is not None:
        ranges = [_with_reviewed(each, reviewed, seen) for each in ranges]
    n = sample.shape[0]
    groups = related_rows(one_table(sample, positives), n)[n:]
    proven, level = [], _FALSE_ALARM / len(owners)
    for _, nested in groupby(ranges, attrgetter("feature")):
        most = hidden
        for each in nested:
            if each.is_next_to_empty(most * seen) and _chance(each, groups, most, seen) < level:
                proven.append(each)
            # A wide range that holds few rows shows that positives are fewer than was thought.
            most = min(most, each.rows / seen / each.known.mean())
    columns = _columns_of(proven, owners)
    return [] if varying <= set(columns) else columns


def _features(sample: Any, positives: Any) -> Iterator[tuple[int, Array, Array]]:
    """Each feature that varies, with its sorted values in the sample and those of the positives."""
    wanted = np.arange(sample.shape[1])
    if issparse(sample):
        sample, positives = sparse(sample), sparse(positives)
        # A feature that is nearly always zero in both cannot tell them apart.
        wanted = np.union1d(*(_often_set(table) for table in (sample, positives)))
        sample, positives = (table[:, wanted].tocsc() for table in (sample, positives))
    for place, feature in enumerate(wanted.tolist()):
        values, known = (dense(table[:, [place]]).ravel() for table in (sample, positives))
        values, known = np.sort(values.astype(np.float64)), known.astype(np.float64)
        if min(values[0], known.min()) < max(values[-1], known.max()):
            yield feature, values, known


def _often_set(table: Any) -> Ints:
    features, counts = np.unique(table.indices, return_counts=True)
    return np.asarray(features[counts >= _LEAST_LEVEL_SHARE * table.shape[0]])


def _emptiest_ranges(feature: int, values: Floats, known: Floats) -> list[_Range]:
    """The emptiest range that holds each of several shares of the positives, largest first."""
    ordered, m = np.sort(known), len(known)
    below, through = values.searchsorted(ordered, "left"), values.searchsorted(ordered, "right")
    sizes = {int(np.ceil(share * m)) for share in _RANGE_SHARES}
    # The indicator of one level of a category may give away fewer, as other levels do the rest.
    at_top = int(np.sum(known == ordered[-1]))
    if at_top >= _LEAST_LEVEL_SHARE * m and np.isin(known, ordered[[0, -1]]).all():
        sizes.add(at_top)
    ranges = {}
    for size in sorted(sizes, reverse=True):
        within = through[size - 1 :] - below[: m - size + 1]
        start = int(within.argmin())
        low, high = ordered[start], ordered[start + size - 1]
        inside = (known >= low) & (known <= high)
        ranges[low, high] = _Range(feature, low, high, inside, int(within[start]))
    return list(ranges.values())


def _count_within(ranges: list[tuple[int, float, float]], block: Any) -> Ints:
    counts = []
    for feature, low, high in ranges:
        values = dense(block[:, [feature]]).astype(np.float64)
        counts.append(np.sum((values >= low) & (values <= high)))
    return np.array(counts)


def _with_reviewed(found: _Range, reviewed: Any, seen: float) -> _Range:
    """Earlier lists may have emptied the best range of an honest column.

    One value that all known positives have is another matter: confirmed rows are given it too.
    """
    if found.low == found.high and found.known.all():
        return found
    (taken,) = _count_within([found[:3]], reviewed)
    return found._replace(rows=found.rows + int(np.ceil(taken * seen)))


def _chance(found: _Range, groups: Ints, hidden: float, seen: float) -> float:
    """How often typical known positives would span a range as empty as this one, at most."""
    known, within = len(np.unique(groups)), len(np.unique(groups[found.known]))
    if within < 2 or found.rows >= int(hidden):
        return 1.0
    # The share of all positives between two of the known ones follows a beta distribution. Each
    # step of it is rounded down, and the range was the emptiest of several.
    shares = betaincinv(within - 1, known - within + 2, _STEPS[:-1])
    chance = np.diff(_STEPS) @ bdtr(found.rows, int(hidden), seen * shares)
    return float(chance * (known - within + 1))


def _columns_of(ranges: list[_Range], owners: Ints) -> list[int]:
    """The columns whose ranges, together, hold enough of the known positives."""
    given_away: dict[int, Bools] = {}
    for each in ranges:
        column = int(owners[each.feature])
        given_away[column] = given_away.get(column, each.known) | each.known
    return sorted(key for key, known in given_away.items() if known.mean() >= _LEAST_GIVEN_AWAY)
